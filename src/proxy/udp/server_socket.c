// Opening and closing a socket costs more than relaying a request. So a socket whose request was
// answered is disconnected and kept as a spare. Its next connect gets a new random port.
//
// An answer may come after its session has ended, when the kernel may have given the port to
// another client's session. So such a port is kept out of use for a while.
#include "proxy/udp/server_socket.h"

#include <errno.h>

#include "spliced/base/socket.h"
#include "spliced/proxy/proxy.h"
#include "spliced/relay/datagram/options.h"
#include "spliced/upstream/health/health.h"

#define QUARANTINE_TIME (30 * SECOND)
// At most half of the ports are in quarantine, so this many tries find a free one.
#define MAX_PORT_TRIES 32

// Ports belong to the machine, so all workers share these.
static _Atomic uint32_t quarantined_until[UINT16_MAX + 1]; // in seconds
static _Atomic nanoseconds last_quarantine_end;
static _Atomic nanoseconds quarantine_busy_until; // a leaky bucket

// A spare needs a list node, which an idle session should not pay for.
struct spare_socket {
    struct list node;
    struct datagram_socket *socket;
};

static void quarantine_port(const struct proxy *proxy, int fd)
{
    nanoseconds now = clock_now();
    nanoseconds busy_until =
        MAX(quarantine_busy_until, now) + QUARANTINE_TIME / MAX(proxy->local_port_count / 4, 1);
    // A flood must not take all ports out of use.
    if (busy_until > now + QUARANTINE_TIME)
        return;
    quarantine_busy_until = busy_until;
    last_quarantine_end = now + QUARANTINE_TIME;
    quarantined_until[socket_local_endpoint(fd).port] =
        (uint32_t)((now + QUARANTINE_TIME) / SECOND);
}

static bool has_quarantined_port(int fd)
{
    nanoseconds end = last_quarantine_end;
    nanoseconds now = end ? clock_now() : 0;
    return now < end && now / SECOND < quarantined_until[socket_local_endpoint(fd).port];
}

static void close_socket(struct udp_worker *udp, struct datagram_socket *socket)
{
    datagram_socket_stop(udp->io, socket);
    close(socket->io.fd);
    free(socket);
}

// For a request that has ended. Returns whether its socket had neither answers nor an error left.
static bool drop_extra_answers(struct datagram_socket *socket)
{
    int fd = socket->io.fd;
    ssize_t length = count_or_errno(socket_receive(fd, &(char){0}, 1));
    // Without the disconnect, a server that floods could keep us reading.
    if (length < 0 || socket_disconnect(fd) < 0)
        return length == -EAGAIN;
    do
        datagram_drop(socket->counts, DROP_UNEXPECTED_ANSWER);
    while (socket_receive(fd, &(char){0}, 1) >= 0);
    datagram_socket_count_kernel_drops(socket);
    return false;
}

static void close_answered(struct udp_worker *udp, struct datagram_socket *socket)
{
    drop_extra_answers(socket);
    close_socket(udp, socket);
}

static struct datagram_socket *remove_spare(struct udp_worker *udp, struct spare_socket *spare)
{
    struct datagram_socket *socket = spare->socket;
    list_remove(&spare->node);
    udp->spare_count--;
    free(spare);
    return socket;
}

// Something had arrived before it was disconnected.
static void on_spare_ready(UNUSED struct ev_loop *loop, ev_io *io, UNUSED int events)
{
    struct udp_worker *udp = io->data;
    struct datagram_socket *socket = CONTAINER_OF(io, struct datagram_socket, io);
    list_for_each (struct spare_socket, spare, &udp->spare_sockets[socket->is_ipv6], node)
        if (spare->socket == socket)
            remove_spare(udp, spare);
    close_answered(udp, socket);
}

// It stays watched, which saves two calls of epoll_ctl.
static bool keep_as_spare(struct udp_worker *udp, struct datagram_socket *socket)
{
    if (udp->spare_count >= udp->worker->proxy->max_spare_sockets ||
        socket_disconnect(socket->io.fd) < 0)
        return false;
    struct spare_socket *spare = malloc(sizeof(*spare));
    if (!spare)
        return false;
    spare->socket = socket;
    socket->single_reads = 0; // its next request may expect several answers
    list_append(&udp->spare_sockets[socket->is_ipv6], &spare->node);
    udp->spare_count++;
    ev_set_cb(&socket->io, on_spare_ready);
    socket->io.data = udp;
    return true;
}

// A disconnect keeps what was queued, and that belongs to the last client.
static struct datagram_socket *take_spare(struct udp_worker *udp, int family)
{
    struct list *spares = &udp->spare_sockets[family == AF_INET6];
    if (list_is_empty(spares))
        return NULL;
    struct datagram_socket *socket =
        remove_spare(udp, CONTAINER_OF(spares->next, struct spare_socket, node));
    if (drop_extra_answers(socket))
        return socket;
    close_socket(udp, socket);
    return NULL;
}

void server_sockets_free_spares(struct udp_worker *udp)
{
    for (size_t i = 0; i < ARRAY_LENGTH(udp->spare_sockets); i++)
        list_for_each (struct spare_socket, spare, &udp->spare_sockets[i], node)
            close_answered(udp, remove_spare(udp, spare));
}

static struct datagram_socket *wrap(int fd, int family)
{
    struct datagram_socket *socket = malloc(sizeof(*socket));
    if (socket)
        datagram_socket_init(socket, fd, family, SIDE_SERVER, NULL);
    else
        close(fd);
    return socket;
}

struct datagram_socket *server_socket_adopt(int fd)
{
    int family = AF_INET;
    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof(family)});
    return wrap(fd, family);
}

static int bind_source(struct datagram_socket *socket, const struct endpoint *source,
                       bool is_transparent)
{
    int fd = socket->io.fd;
    int result = is_transparent ? socket_make_transparent(fd, source->family) : 0;
    if (result < 0 || source->family == AF_UNSPEC)
        return result;
    struct address own = endpoint_address(source);
    address_set_port(&own, 0);
    return bind(fd, &own.any, own.length) < 0 ? -errno : 0;
}

static int connect_from_free_port(int fd, const struct address *address)
{
    for (int i = 0; i < MAX_PORT_TRIES; i++) {
        if (connect(fd, &address->any, address->length) < 0)
            return errno == EAGAIN ? -EADDRINUSE : -errno;
        if (!has_quarantined_port(fd))
            return 0;
        socket_disconnect(fd);
        // A late answer may have come in that moment.
        while (socket_receive(fd, &(char){0}, 1) >= 0)
            continue;
    }
    return -EADDRINUSE;
}

static int log_failure(struct server *server, uint16_t dialled_port, const char *reason)
{
    log_limited(&server->failure_log, LOG_LEVEL_WARN, "upstream %s: cannot send to udp:%s: %s",
                server->upstream->entry.key, server_address_text_for(server, dialled_port).text,
                reason);
    return -EHOSTUNREACH;
}

static int note_failure(struct server *server, uint16_t dialled_port, int error)
{
    if (error == -EADDRINUSE) {
        log_failure(server, dialled_port,
                    "no local port is free; widen net.ipv4.ip_local_port_range, or give the "
                    "upstream more source addresses");
        return -ENOBUFS;
    }
    log_failure(server, dialled_port, error_text(error));
    if (error_is_our_shortage(error))
        return error;
    if (error == -ENETUNREACH || error == -EHOSTUNREACH || error == -EAFNOSUPPORT)
        health_note_failure(server, error);
    return -EHOSTUNREACH;
}

int server_socket_open(struct udp_worker *udp, const struct server_request *request,
                       const struct endpoint *client, uint16_t dialled_port, bool is_brief,
                       struct datagram_socket **socket)
{
    struct server *server = request->server;
    struct address address = server_address_for(server, dialled_port);
    int family = address.any.sa_family;
    bool is_transparent = request->rules.is_transparent;
    // A reload may have changed the upstream of a session that is moving.
    if (family == AF_UNIX || request->tls || request->rules.send_proxy == PROXY_V1)
        return log_failure(server, dialled_port, "it takes only streams");
    if (address_port(&address) == 0)
        return log_failure(server, dialled_port,
                           "the port that the client dialled is not one of its listener's");
    if (is_transparent && client->family != family)
        return log_failure(server, dialled_port,
                           "source client needs a server of the client's IP version");
    const struct endpoint *source = is_transparent ? client : &request->source;
    struct datagram_socket *made =
        is_brief && source->family == AF_UNSPEC ? take_spare(udp, family) : NULL;
    if (!made) {
        int fd = udp_open_to_server(family);
        if (fd < 0 || !(made = wrap(fd, family)))
            return note_failure(server, dialled_port, fd < 0 ? fd : -ENOMEM);
        made->has_own_source = source->family != AF_UNSPEC;
    }
    int result = bind_source(made, source, is_transparent);
    if (result == 0 && (result = connect_from_free_port(made->io.fd, &address)) == 0) {
        *socket = made;
        return 0;
    }
    close_socket(udp, made);
    return note_failure(server, dialled_port, result);
}

void server_socket_start(struct udp_worker *udp, struct datagram_socket *socket,
                         struct listener_counts *counts, socket_callback *on_ready, void *owner)
{
    socket->counts = &counts->datagrams;
    socket->byte_counts = &counts->relay;
    socket->io.data = owner;
    ev_set_cb(&socket->io, on_ready);
    datagram_socket_watch(udp->io, socket);
}

void server_socket_close(struct udp_worker *udp, struct datagram_socket *socket,
                         enum socket_end end)
{
    if (!socket)
        return;
    datagram_socket_settle(udp->io, socket);
    if (end == SOCKET_MAY_GET_ANSWERS)
        quarantine_port(udp->worker->proxy, socket->io.fd);
    if (end != SOCKET_REUSABLE)
        close_socket(udp, socket);
    else if (socket->has_own_source || !keep_as_spare(udp, socket))
        close_answered(udp, socket);
}

void server_note_errors(struct server *server, uint16_t dialled_port, struct datagram_errors errors)
{
    log_failure(server, dialled_port, error_text(errors.error));
    health_note_failure(server, errors.error);
}

int server_header(struct udp_worker *udp, const struct server_request *request,
                  const struct proxy_header *origin, struct bytes *header)
{
    *header = (struct bytes){0};
    if (request->rules.send_proxy == PROXY_OFF)
        return 0;
    text_clear(&udp->header);
    struct proxy_header chosen = *origin;
    chosen.chosen_tlvs = request->rules.proxy_tlvs;
    proxy_header_add_v2(&udp->header, &chosen);
    *header = (struct bytes){udp->header.data, udp->header.length};
    return udp->header.failed ? -ENOMEM : 0;
}
