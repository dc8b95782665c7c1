// The UDP side of a listen socket. A session belongs to one worker, so all of a client's datagrams
// must reach that worker. Each worker therefore has its own socket, and the group never changes. A
// shared socket is read by just one worker, which its port chooses.
#include "proxy/listen/udp_listen_socket.h"

#include <errno.h>

#include "spliced/proxy/proxy.h"
#include "spliced/relay/datagram/options.h"

static struct receiver *receiver_on(const struct listen_socket *listen_socket,
                                    const struct worker *worker)
{
    struct receiver *receiver =
        &listen_socket->receivers[listen_socket->is_shared ? 0 : worker->index];
    return receiver->worker == worker ? receiver : NULL;
}

int udp_listen_socket_add_receivers(struct proxy *proxy, struct listen_socket *listen_socket,
                                    unsigned owner, const int *fds)
{
    unsigned count = listen_socket->is_shared ? 1 : proxy->worker_count;
    if (!(listen_socket->receivers = calloc(count, sizeof(struct receiver))))
        return -ENOMEM;
    listen_socket->receiver_count = count;
    for (unsigned i = 0; i < count; i++) {
        unsigned worker = listen_socket->is_shared ? owner % proxy->worker_count : i;
        receiver_init(&listen_socket->receivers[i], listen_socket, proxy->workers[worker],
                      fds ? fds[i] : -1);
    }
    return 0;
}

int udp_listen_socket_open(struct proxy *proxy, struct listen_socket *listen_socket)
{
    int result = udp_listen_socket_add_receivers(proxy, listen_socket,
                                                 address_port(&listen_socket->address), NULL);
    for (unsigned i = 0; result == 0 && i < listen_socket->receiver_count; i++) {
        int fd = udp_open_listener(&listen_socket->address);
        if (fd < 0)
            return fd;
        ev_io_set(&listen_socket->receivers[i].socket.io, fd, EV_READ);
        listen_socket->socket_count++;
    }
    listen_socket->is_unbound = true;
    return result;
}

int udp_listen_socket_bind(struct listen_socket *listen_socket)
{
    const struct address *address = &listen_socket->address;
    if (!listen_socket->is_unbound)
        return 0;
    for (unsigned i = 0; i < listen_socket->socket_count; i++)
        if (bind(listen_socket_fd(listen_socket, i), &address->any, address->length) < 0)
            return -errno;
    listen_socket->is_unbound = false;
    if (listen_socket->socket_count > 1)
        udp_spread_clients(listen_socket_fd(listen_socket, 0), address->any.sa_family,
                           listen_socket->socket_count);
    return 0;
}

void udp_listen_socket_set_buffers(struct listen_socket *listen_socket, uint64_t size)
{
    for (unsigned i = 0; size != listen_socket->socket_buffer && i < listen_socket->socket_count;
         i++)
        udp_size_buffers(listen_socket_fd(listen_socket, i), SIDE_CLIENT, size);
    listen_socket->socket_buffer = size;
}

void udp_listen_socket_serve(struct listen_socket *listen_socket, struct worker *worker,
                             struct listener_settings *settings)
{
    struct receiver *receiver = receiver_on(listen_socket, worker);
    if (receiver)
        receiver_serve(receiver, settings);
}

// `local` is NULL to ask whether there is a successor for any address.
static struct receiver *find_successor(const struct receiver *old, const struct endpoint *local)
{
    const struct address *address = &old->listen_socket->address;
    struct list *near = listen_sockets_near(old->worker->proxy, address);
    list_for_each (const struct listen_socket, other, near, port_node) {
        struct receiver *receiver = listen_socket_overlaps(other, TRANSPORT_UDP, address)
                                        ? receiver_on(other, old->worker)
                                        : NULL;
        if (receiver && receiver->state == RECEIVER_SERVING && other->entry.wanted > 0 &&
            (!local || endpoint_is_wildcard(&receiver->bound) ||
             endpoints_are_equal(&receiver->bound, local)))
            return receiver;
    }
    return NULL;
}

static bool has_wildcard_successor(struct proxy *proxy, const struct listen_socket *old)
{
    struct list *near = listen_sockets_near(proxy, &old->address);
    list_for_each (const struct listen_socket, other, near, port_node)
        if (listen_socket_overlaps(other, TRANSPORT_UDP, &old->address) &&
            other->entry.wanted > 0 && !other->is_inherited && other->is_shared == old->is_shared &&
            endpoint_is_wildcard(&other->receivers[0].bound))
            return true;
    return false;
}

// The kernel prefers the old socket to a wildcard, so what came between its last read and its close
// would be lost. Once connected to itself, it gets nothing more.
void udp_listen_socket_yield(struct listen_socket *listen_socket, struct worker *worker)
{
    const struct address *address = &listen_socket->address;
    const struct receiver *receiver = receiver_on(listen_socket, worker);
    if (!receiver || listen_socket->is_unbound || listen_socket->is_inherited ||
        !has_wildcard_successor(worker->proxy, listen_socket))
        return;
    if (connect(receiver->socket.io.fd, &address->any, address->length) < 0)
        log_warn("%s may lose datagrams as it moves to the wildcard: %s",
                 listen_socket_udp_name(listen_socket), error_text(-errno));
}

void udp_listen_socket_stop(struct listen_socket *listen_socket, struct worker *worker)
{
    struct receiver *receiver = receiver_on(listen_socket, worker);
    if (receiver)
        receiver_retire(receiver, find_successor(receiver, NULL) ? find_successor : NULL);
}
