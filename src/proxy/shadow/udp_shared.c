// A worker has one socket for each shadow and server that it has lately sent for.
#include "proxy/shadow/udp_shared.h"

#include <errno.h>

#include "spliced/relay/datagram/options.h"

// Closing an unused socket lets what it holds leave the registries.
#define IDLE_TIMEOUT (5 * SECOND)

struct shared_socket {
    struct shadow_socket socket; // its stats and its server's upstream are held
    struct list in_worker, in_stats;
    unsigned rules_version; // of the upstream, when the socket got its source address
    unsigned idle_sweeps;
};

static void close_shared(struct shared_socket *shared)
{
    struct upstream *upstream = shared->socket.server->upstream;
    shadow_socket_close(&shared->socket);
    upstream->entry.users--;
    list_remove(&shared->in_worker);
    list_remove(&shared->in_stats);
    shared->socket.stats->entry.users--;
    free(shared);
}

static struct shared_socket *find(struct list *sockets, const struct server_request *request)
{
    list_for_each (struct shared_socket, shared, sockets, in_stats) {
        if (shared->socket.server != request->server)
            continue;
        if (shared->rules_version == request->rules.version)
            return shared;
        close_shared(shared);
    }
    return NULL;
}

static int open_shared(struct shadow_socket socket, const struct server_request *request,
                       const struct endpoint *client, struct shared_socket **opened)
{
    struct shared_socket *shared = malloc(sizeof(*shared));
    if (!shared)
        return -ENOMEM;
    *shared = (struct shared_socket){.socket = socket, .rules_version = request->rules.version};
    int result = shadow_socket_open(&shared->socket, request, client);
    if (result < 0) {
        free(shared);
        return result;
    }
    shared->socket.socket->sets_source = request->rules.is_transparent;
    udp_size_buffers(shared->socket.socket->io.fd, SIDE_SERVER, 0);
    socket.stats->entry.users++;
    request->server->upstream->entry.users++;
    list_append(&socket.worker->shadows.shared_sockets, &shared->in_worker);
    list_append(&socket.stats->counts[socket.worker->index].shared_sockets, &shared->in_stats);
    *opened = shared;
    return 0;
}

int shared_sockets_send(struct worker *worker, struct shadow_stats *stats,
                        const struct server_request *request, const struct proxy_header *origin,
                        uint16_t dialled_port, struct bytes datagram)
{
    struct shared_socket *shared = find(&stats->counts[worker->index].shared_sockets, request);
    if (!shared) {
        struct shadow_socket socket = {
            .worker = worker, .stats = stats, .dialled_port = dialled_port};
        int result = open_shared(socket, request, &origin->source, &shared);
        if (result < 0)
            return result;
    }
    shared->idle_sweeps = 0;
    bool is_transparent = request->rules.is_transparent;
    if (!request->server->shift.is_set && !is_transparent)
        return shadow_socket_send(&shared->socket, request, origin, NULL, datagram);
    // The socket was connected for another client, whose port or address may differ.
    struct address address = server_address_for(request->server, dialled_port);
    struct datagram_path path = {.peer = endpoint_of(&address), .local = origin->source};
    if (!path.peer.port || (is_transparent && path.local.family != path.peer.family))
        return -EHOSTUNREACH;
    return shadow_socket_send(&shared->socket, request, origin, &path, datagram);
}

void shared_sockets_sweep(struct worker *worker)
{
    list_for_each (struct shared_socket, shared, &worker->shadows.shared_sockets, in_worker) {
        shadow_socket_count(&shared->socket);
        if (++shared->idle_sweeps > IDLE_TIMEOUT / SHADOW_SWEEP_PERIOD)
            close_shared(shared);
    }
}

void shared_sockets_close(struct worker *worker)
{
    list_for_each (struct shared_socket, shared, &worker->shadows.shared_sockets, in_worker)
        close_shared(shared);
}
