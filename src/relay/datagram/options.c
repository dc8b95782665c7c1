#include "spliced/relay/datagram/options.h"

#include <linux/filter.h>
#include <netinet/udp.h>

#include "spliced/base/socket.h"

// A listen socket's buffers must last through an upgrade's pause. They also hold the answers that
// wait for absent neighbours, and no client is served while those fill them.
#define LISTENER_BUFFER (8 * MIB)
#define SERVER_BUFFER (4 * MIB)

#define IP_HEADER ((uint32_t)SKF_NET_OFF)

static int open_socket(int family)
{
    int fd = socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return fd < 0 ? -errno : fd;
}

static int open_unbound(const struct address *address)
{
    int fd = open_socket(address->any.sa_family);
    if (fd >= 0 && address->any.sa_family == AF_INET6)
        socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
    return fd;
}

void udp_allow_gro(int fd)
{
    socket_set(fd, IPPROTO_UDP, UDP_GRO, 1);
}

void udp_prepare_listener(int fd, const struct address *address)
{
    struct endpoint bound = endpoint_of(address);
    udp_allow_gro(fd);
    // Otherwise an answer would come from the route's address, and not the one that was asked.
    if (endpoint_is_wildcard(&bound) && address->any.sa_family == AF_INET)
        socket_set(fd, IPPROTO_IP, IP_PKTINFO, 1);
    else if (endpoint_is_wildcard(&bound))
        socket_set(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1);
}

int udp_open_listener(const struct address *address)
{
    int fd = open_unbound(address);
    if (fd < 0)
        return fd;
    socket_set(fd, SOL_SOCKET, SO_REUSEPORT, 1);
    udp_prepare_listener(fd, address);
    udp_size_buffers(fd, SIDE_CLIENT, 0);
    return fd;
}

int udp_open_to_server(int family)
{
    int fd = open_socket(family);
    if (fd < 0)
        return fd;
    // An IPv6 socket needs both, for a server with an IPv4-mapped address.
    socket_set(fd, IPPROTO_IP, IP_RECVERR, 1);
    if (family == AF_INET6)
        socket_set(fd, IPPROTO_IPV6, IPV6_RECVERR, 1);
    return fd;
}

int udp_try_bind(const struct address *address)
{
    AUTO_CLOSE int fd = open_unbound(address);
    if (fd < 0)
        return fd;
    return bind(fd, &address->any, address->length) < 0 ? -errno : 0;
}

void udp_spread_clients(int fd, int family, unsigned count)
{
    bool is_v4 = family == AF_INET;
    struct sock_filter steps[] = {
        // The length of the IP header, then the source port.
        is_v4 ? (struct sock_filter)BPF_STMT(BPF_LDX | BPF_B | BPF_MSH, IP_HEADER)
              : (struct sock_filter)BPF_STMT(BPF_LDX | BPF_IMM, 40),
        BPF_STMT(BPF_LD | BPF_H | BPF_IND, IP_HEADER),
        BPF_STMT(BPF_MISC | BPF_TAX, 0),
        // The last four bytes of the source address.
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, IP_HEADER + (is_v4 ? 12 : 20)),
        BPF_STMT(BPF_ALU | BPF_ADD | BPF_X, 0),
        BPF_STMT(BPF_ALU | BPF_MUL | BPF_K, 0x9e3779b1),
        BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, 16),
        BPF_STMT(BPF_ALU | BPF_MOD | BPF_K, count),
        BPF_STMT(BPF_RET | BPF_A, 0),
    };
    struct sock_fprog program = {.len = ARRAY_LENGTH(steps), .filter = steps};
    setsockopt(fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof(program));
}

void udp_size_buffers(int fd, enum side peer, uint64_t size)
{
    if (size == 0)
        size = peer == SIDE_CLIENT ? LISTENER_BUFFER : SERVER_BUFFER;
    // With CAP_NET_ADMIN, as when root starts spliced, the sysctls' limits do not apply.
    if (peer == SIDE_SERVER || socket_set(fd, SOL_SOCKET, SO_RCVBUFFORCE, (int)(size / 2)) < 0 ||
        socket_set(fd, SOL_SOCKET, SO_SNDBUFFORCE, (int)(size / 2)) < 0)
        socket_limit_buffers(fd, size);
}
