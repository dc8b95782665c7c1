#include "spliced/base/socket.h"

#include <errno.h>
#include <limits.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#define KEEPALIVE_PROBES 3

int socket_open(int family)
{
    int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return fd < 0 ? -errno : fd;
}

int socket_set(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof(value)) < 0 ? -errno : 0;
}

// Connecting a datagram socket asks for a route and a source address, and sends nothing.
static bool lacks_source_address(const struct address *address)
{
    AUTO_CLOSE int fd = socket(address->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return fd >= 0 && connect(fd, &address->any, address->length) < 0 && errno == EADDRNOTAVAIL;
}

int socket_connect(int fd, const struct endpoint *source, const struct address *address)
{
    if (source->family != AF_UNSPEC) {
        // Let connect choose the port. A port that bind chose could not be reused for other
        // servers.
        socket_set(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
        struct address own = endpoint_address(source);
        if (bind(fd, &own.any, own.length) < 0)
            return -errno;
    }
    if (connect(fd, &address->any, address->length) == 0)
        return 0;
    if (errno == EADDRNOTAVAIL)
        return source->family == AF_UNSPEC && lacks_source_address(address) ? -ENETUNREACH
                                                                            : -EADDRINUSE;
    return errno == EINTR ? -EINPROGRESS : -errno;
}

int socket_connect_result(int fd)
{
    int error = 0;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    return -error;
}

int socket_disconnect(int fd)
{
    struct sockaddr nobody = {.sa_family = AF_UNSPEC};
    return connect(fd, &nobody, sizeof(nobody)) < 0 ? -errno : 0;
}

bool socket_error_follows_connect(int error)
{
    return error == -ECONNRESET || error == -EPIPE;
}

ino_t socket_file_inode(const struct address *address)
{
    struct stat status;
    if (address->any.sa_family != AF_UNIX || address->local.sun_path[0] == '\0' ||
        lstat(address->local.sun_path, &status) < 0 || !S_ISSOCK(status.st_mode))
        return 0;
    return status.st_ino;
}

void socket_file_remove(const struct address *address, ino_t inode)
{
    if (inode != 0 && socket_file_inode(address) == inode)
        unlink(address->local.sun_path);
}

static void remove_file_if_stale(const struct address *address)
{
    ino_t inode = socket_file_inode(address);
    if (inode == 0)
        return;
    // A live stream socket answers a datagram probe with EPROTOTYPE, and its owner sees nothing.
    AUTO_CLOSE int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe >= 0 && connect(probe, &address->any, address->length) < 0 && errno == ECONNREFUSED)
        socket_file_remove(address, inode);
}

static int bind_tcp(int fd, const struct address *address, bool shares_port)
{
    socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    socket_set(fd, SOL_SOCKET, SO_REUSEPORT, shares_port);
    if (address->any.sa_family == AF_INET6)
        socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
    // Set these before listen, or a client that connects at once would not inherit them.
    socket_prepare_relay(fd);
    return bind(fd, &address->any, address->length) < 0 ? -errno : 0;
}

static int bind_unix(int fd, const struct address *address, mode_t mode)
{
    remove_file_if_stale(address);
    // bind gives the file the socket's own mode, so it is never open to others for a moment.
    return fchmod(fd, mode) < 0 || bind(fd, &address->any, address->length) < 0 ? -errno : 0;
}

int socket_bind(const struct address *address, mode_t mode)
{
    AUTO_CLOSE int fd = socket_open(address->any.sa_family);
    if (fd < 0)
        return fd;
    bool is_unix = address->any.sa_family == AF_UNIX;
    int result = is_unix ? bind_unix(fd, address, mode) : bind_tcp(fd, address, true);
    return result < 0 ? result : take_fd(&fd);
}

int socket_start_listening(int fd)
{
    // The kernel cuts the backlog down to net.core.somaxconn.
    return listen(fd, INT_MAX) < 0 ? -errno : 0;
}

int socket_listen(const struct address *address, mode_t mode)
{
    AUTO_CLOSE int fd = socket_bind(address, mode);
    int result = fd < 0 ? fd : socket_start_listening(fd);
    return result < 0 ? result : take_fd(&fd);
}

int socket_try_bind(const struct address *address)
{
    if (address->any.sa_family == AF_UNIX)
        return 0;
    AUTO_CLOSE int fd = socket_open(address->any.sa_family);
    return fd < 0 ? fd : bind_tcp(fd, address, false);
}

static const char *bind_advice(enum transport transport, int error)
{
    bool is_unix = transport == TRANSPORT_UNIX;
    if (error == -EADDRINUSE && is_unix)
        return "; another program listens there, or the path is not a socket";
    if (error == -EADDRINUSE && transport == TRANSPORT_UDP)
        return "; another program has the port (`ss -lunp` shows which)";
    if (error == -EADDRINUSE)
        return "; another program has the port (`ss -ltnp` shows which)";
    if (error == -EACCES && !is_unix)
        return "; a port below 1024 needs root or CAP_NET_BIND_SERVICE";
    if (error == -EADDRNOTAVAIL)
        return "; no interface of this machine has that address";
    if (error == -ENOENT)
        return "; make its folder first";
    return error == -EMFILE ? "; raise the descriptor limit" : "";
}

int socket_explain_bind(enum transport transport, const struct address *address, int error,
                        struct failure *failure)
{
    return failure_set(failure, error, "cannot bind %s%s: %s%s",
                       transport == TRANSPORT_UDP ? "udp:" : "", address_text(address).text,
                       error_text(error), bind_advice(transport, error));
}

void socket_reset_on_close(int fd, bool resets)
{
    struct linger linger = {.l_onoff = resets};
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger));
}

int socket_make_transparent(int fd, int family)
{
    return family == AF_INET ? socket_set(fd, IPPROTO_IP, IP_TRANSPARENT, 1)
                             : socket_set(fd, IPPROTO_IPV6, IPV6_TRANSPARENT, 1);
}

void socket_prepare_relay(int fd)
{
    socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    socket_set(fd, SOL_SOCKET, SO_OOBINLINE, 1);
    // Only a clean close turns this off. So even if we crash, a truncated stream never looks
    // complete.
    socket_reset_on_close(fd, true);
}

void socket_set_keepalive(int fd, nanoseconds idle)
{
    if (idle != DURATION_OFF) {
        int seconds = (int)MAX(idle / SECOND, 1);
        socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, seconds);
        socket_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, MAX(seconds / KEEPALIVE_PROBES, 1));
        socket_set(fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
    }
    socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, idle != DURATION_OFF);
}

void socket_limit_buffers(int fd, uint64_t size)
{
    // The kernel doubles what it is given.
    int half = (int)MIN(size / 2, INT_MAX / 2);
    socket_set(fd, SOL_SOCKET, SO_RCVBUF, half);
    socket_set(fd, SOL_SOCKET, SO_SNDBUF, half);
}

int socket_take_error(int fd)
{
    // SO_ERROR alone would also report a transient ICMP error, which TCP survives.
    struct pollfd probe = {.fd = fd};
    return poll(&probe, 1, 0) > 0 && (probe.revents & POLLERR) ? socket_connect_result(fd) : 0;
}

size_t socket_unsent(int fd)
{
    int length = 0;
    return ioctl(fd, SIOCOUTQ, &length) < 0 ? 0 : (size_t)length;
}

size_t socket_unread(int fd)
{
    int length = 0;
    return ioctl(fd, SIOCINQ, &length) < 0 ? 0 : (size_t)length;
}

nanoseconds socket_time_since_send(int fd)
{
    struct tcp_info info = {0};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    return info.tcpi_last_data_sent * MILLISECOND;
}

struct endpoint socket_local_endpoint(int fd)
{
    struct address address = {.length = sizeof(address.local)};
    getsockname(fd, &address.any, &address.length);
    return endpoint_of(&address);
}
