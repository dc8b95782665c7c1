#include "proxy/shadow/udp_socket.h"

#include <errno.h>

#include "proxy/udp/server_socket.h"
#include "spliced/proxy/proxy.h"
#include "spliced/upstream/health/health.h"

// Each socket takes a whole local port, and real sessions may need seven eighths of those.
#define PORT_SHARE 16

static void release_slot(struct proxy *proxy)
{
    proxy->shadows_open--;
    proxy->udp_shadows_open--;
}

static bool take_slot(struct proxy *proxy)
{
    bool has_descriptor = ++proxy->shadows_open <= proxy->max_shadows;
    bool has_port = ++proxy->udp_shadows_open <= MAX(proxy->local_port_count / PORT_SHARE, 1);
    // After a reload, connections from before it may still use the shadows' descriptors.
    if (has_descriptor && has_port && proxy->connections <= proxy->max_connections)
        return true;
    release_slot(proxy);
    return false;
}

static void on_ready(UNUSED struct ev_loop *loop, ev_io *io, UNUSED int events)
{
    struct shadow_socket *socket = io->data;
    if (datagram_receive(socket->worker->udp->io, socket->socket).count > 0) {
        if (!socket->has_heard_server || socket->server->failures_in_a_row)
            health_note_success(socket->server);
        socket->has_heard_server = true;
        return;
    }
    struct datagram_errors errors = datagram_take_errors(socket->socket);
    if (errors.count == 0)
        return;
    server_note_errors(socket->server, socket->dialled_port, errors);
    if (socket->on_unreachable)
        socket->on_unreachable(socket);
}

int shadow_socket_open(struct shadow_socket *socket, const struct server_request *request,
                       const struct endpoint *client)
{
    struct worker *worker = socket->worker;
    if (!take_slot(worker->proxy))
        return -EDQUOT;
    int result = server_socket_open(worker->udp, request, client, socket->dialled_port, false,
                                    &socket->socket);
    if (result < 0) {
        release_slot(worker->proxy);
        return result;
    }
    socket->server = server_hold(request->server);
    socket->socket->counts = &socket->datagrams;
    socket->socket->byte_counts = &socket->sent;
    socket->socket->io.data = socket;
    ev_set_cb(&socket->socket->io, on_ready);
    datagram_socket_watch(worker->udp->io, socket->socket);
    return 0;
}

int shadow_socket_send(struct shadow_socket *socket, const struct server_request *request,
                       const struct proxy_header *origin, const struct datagram_path *path,
                       struct bytes datagram)
{
    struct udp_worker *udp = socket->worker->udp;
    struct bytes header = {0};
    if (origin && server_header(udp, request, origin, &header) < 0)
        return -ENOMEM;
    datagram_send(udp->io, socket->socket, path, header, datagram);
    socket->offered_bytes += datagram.length;
    return 0;
}

void shadow_socket_count(struct shadow_socket *socket)
{
    datagram_socket_settle(socket->worker->udp->io, socket->socket);
    struct shadow_counts *counts = &socket->stats->counts[socket->worker->index];
    uint64_t sent = counter_read(&socket->sent.bytes[SIDE_CLIENT][PATH_COPY]);
    counter_add(&counts->bytes, sent);
    counter_add(&counts->dropped_bytes, socket->offered_bytes - sent);
    socket->offered_bytes = 0;
    socket->sent = (struct relay_counts){0};
}

void shadow_socket_close(struct shadow_socket *socket)
{
    if (!socket->socket)
        return;
    shadow_socket_count(socket);
    server_socket_close(socket->worker->udp, socket->socket, SOCKET_MAY_GET_ANSWERS);
    socket->socket = NULL;
    server_drop(socket->server);
    release_slot(socket->worker->proxy);
}
