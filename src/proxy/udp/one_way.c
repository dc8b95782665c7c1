// A worker has one socket for each listener and server that it has lately sent for. All clients
// share it.
#include "spliced/proxy/udp/one_way.h"

#include <errno.h>

#include "proxy/udp/server_socket.h"
#include "spliced/base/timer.h"
#include "spliced/proxy/proxy.h"
#include "spliced/relay/datagram/options.h"

// A socket that was not used for this long is closed, so that its server can leave the registry.
#define SWEEP_TIME (5 * SECOND)
#define BUCKET_COUNT 512

struct one_way_key {
    struct listener *listener; // held
    struct server *server;     // held, and so is its upstream
};

struct one_way_socket {
    struct hash_node in_table;
    struct list node;
    struct one_way_key key;
    struct udp_worker *udp;
    struct datagram_socket *socket;
    unsigned rules_version; // of the upstream, when the socket got its source address
    uint16_t dialled_port;  // for which it is connected
    bool was_used;          // since the last sweep
};

static bool has_key(struct hash_node *node, const void *key)
{
    return memcmp(&CONTAINER_OF(node, struct one_way_socket, in_table)->key, key,
                  sizeof(struct one_way_key)) == 0;
}

static struct hash_node **find(const struct udp_worker *udp, const struct one_way_key *key)
{
    uint64_t hash = ((uintptr_t)key->listener ^ (uintptr_t)key->server) * 0x9e3779b97f4a7c15U;
    return hash_table_find(&udp->one_way_table, hash >> 32, has_key, key);
}

static void close_one_way(struct one_way_socket *one_way)
{
    struct udp_worker *udp = one_way->udp;
    server_socket_close(udp, one_way->socket, SOCKET_MAY_GET_ANSWERS);
    hash_link_remove(find(udp, &one_way->key));
    list_remove(&one_way->node);
    udp->one_way_count--;
    struct upstream *upstream = one_way->key.server->upstream;
    server_drop(one_way->key.server);
    upstream->entry.users--;
    one_way->key.listener->entry.users--;
    free(one_way);
}

static void on_sweep(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct udp_worker *udp = CONTAINER_OF(timer, struct udp_worker, one_way_sweep);
    list_for_each (struct one_way_socket, one_way, &udp->one_way_sockets, node) {
        if (one_way->was_used)
            one_way->was_used = false;
        else
            close_one_way(one_way);
    }
    timer_restart(loop, timer, udp->one_way_count ? SWEEP_TIME : DURATION_OFF);
}

static void on_ready(UNUSED struct ev_loop *loop, ev_io *io, UNUSED int events)
{
    struct one_way_socket *one_way = io->data;
    struct counter *dropped = one_way->socket->counts->dropped;
    struct datagram_batch batch = datagram_receive(one_way->udp->io, one_way->socket);
    for (size_t i = 0; i < batch.count; i++)
        counter_add(&dropped[DROP_UNEXPECTED_ANSWER], batch.runs[i].count);
    struct datagram_errors errors = {0};
    if (batch.count == 0 && (errors = datagram_take_errors(one_way->socket)).count) {
        counter_add(&dropped[DROP_UNREACHABLE], errors.count);
        server_note_errors(one_way->key.server, one_way->dialled_port, errors);
    }
}

static int open_one_way(struct udp_worker *udp, const struct one_way_key *key,
                        const struct server_request *request, const struct endpoint *client,
                        uint16_t dialled_port, struct one_way_socket **opened)
{
    struct worker *worker = udp->worker;
    if (udp->one_way_count >= MAX(worker->proxy->max_spare_sockets, 1))
        close_one_way(CONTAINER_OF(udp->one_way_sockets.next, struct one_way_socket, node));
    AUTO_FREE struct one_way_socket *one_way = malloc(sizeof(*one_way));
    if (!one_way)
        return -ENOMEM;
    *one_way = (struct one_way_socket){.key = *key,
                                       .udp = udp,
                                       .rules_version = request->rules.version,
                                       .dialled_port = dialled_port};
    int result = server_socket_open(udp, request, client, dialled_port, false, &one_way->socket);
    if (result < 0)
        return result;
    one_way->socket->sets_source = request->rules.is_transparent;
    udp_size_buffers(one_way->socket->io.fd, SIDE_SERVER, 0);
    server_socket_start(udp, one_way->socket, &key->listener->counts[worker->index], on_ready,
                        one_way);
    server_hold(key->server);
    key->server->upstream->entry.users++;
    key->listener->entry.users++;
    hash_link_set(find(udp, key), &one_way->in_table);
    list_append(&udp->one_way_sockets, &one_way->node);
    udp->one_way_count++;
    if (!ev_is_active(&udp->one_way_sweep))
        timer_restart(worker->loop, &udp->one_way_sweep, SWEEP_TIME);
    *opened = one_way;
    one_way = NULL;
    return 0;
}

static int send_to_server(struct udp_worker *udp, struct listener *listener,
                          const struct server_request *request, const struct proxy_header *origin,
                          uint16_t dialled_port, struct bytes datagram)
{
    struct server *server = request->server;
    struct one_way_key key = {listener, server};
    struct hash_node *node = *find(udp, &key);
    struct one_way_socket *one_way =
        node ? CONTAINER_OF(node, struct one_way_socket, in_table) : NULL;
    if (one_way && one_way->rules_version != request->rules.version) {
        close_one_way(one_way);
        one_way = NULL;
    }
    int result =
        one_way ? 0 : open_one_way(udp, &key, request, &origin->source, dialled_port, &one_way);
    struct bytes header;
    if (result < 0 || (result = server_header(udp, request, origin, &header)) < 0)
        return result;
    struct datagram_path path;
    bool needs_path = server->shift.is_set || one_way->socket->sets_source;
    if (needs_path) {
        struct address address = server_address_for(server, dialled_port);
        path = (struct datagram_path){.peer = endpoint_of(&address), .local = origin->source};
        if (!path.peer.port ||
            (one_way->socket->sets_source && path.local.family != path.peer.family))
            return -EHOSTUNREACH;
    }
    one_way->was_used = true;
    datagram_send(udp->io, one_way->socket, needs_path ? &path : NULL, header, datagram);
    counter_add(&server->counts[udp->worker->index].bytes[SIDE_CLIENT], datagram.length);
    return 0;
}

int one_way_send(struct worker *worker, struct listener *listener, struct upstream *upstream,
                 const struct proxy_header *origin, uint16_t dialled_port, struct bytes datagram,
                 struct server **server)
{
    struct server_request request = {.key = balance_key_of(&origin->source, origin->authority),
                                     .never_waits = true};
    upstream_request_server(upstream, &request);
    int result = request.would_wait ? -EAGAIN : -ENOENT;
    while (request.server) {
        *server = request.server;
        result = send_to_server(worker->udp, listener, &request, origin, dialled_port, datagram);
        if (result != -EHOSTUNREACH)
            break;
        upstream_request_another(&request);
    }
    server_request_free(&request);
    return result;
}

int one_way_init(struct udp_worker *udp)
{
    list_init(&udp->one_way_sockets);
    ev_init(&udp->one_way_sweep, on_sweep);
    return hash_table_resize(&udp->one_way_table, BUCKET_COUNT, NULL);
}

void one_way_close_all(struct udp_worker *udp)
{
    list_for_each (struct one_way_socket, one_way, &udp->one_way_sockets, node)
        close_one_way(one_way);
    ev_timer_stop(udp->worker->loop, &udp->one_way_sweep);
}
