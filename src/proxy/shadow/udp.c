// A UDP shadow gets each of the client's datagrams whole, or not at all. They go out with the real
// ones, from the worker's send queue. What the socket does not take is dropped, so nothing waits.
//
// A session's shadow keeps one server and a socket of its own. The shadow of a request or a one-way
// datagram sends through a shared socket, and ends at once.
#include "proxy/shadow/udp.h"

#include <errno.h>

#include "proxy/shadow/udp_shared.h"
#include "spliced/base/timer.h"
#include "spliced/relay/datagram/options.h"

enum udp_shadow_state {
    UDP_SHADOW_NEW,  // it has seen no datagram
    UDP_SHADOW_OPEN, // it has a socket of its own
    UDP_SHADOW_ENDED,
};

// It lives as long as the real connection.
struct udp_shadow {
    struct relay_observer observer;
    struct list node; // in its worker's UDP shadows, while it is open
    enum udp_shadow_state state;
    struct connection *connection;
    const struct listener_shadow *conf;
    struct server_request request;
    struct shadow_socket socket;
};

static void end(struct udp_shadow *shadow, enum shadow_end how)
{
    if (shadow->state == UDP_SHADOW_OPEN)
        list_remove(&shadow->node);
    shadow->state = UDP_SHADOW_ENDED;
    shadow_socket_close(&shadow->socket);
    server_request_free(&shadow->request);
    shadow_stats_end(shadow->conf->stats, shadow->socket.worker->index, how);
}

static enum shadow_end failure_of(int error)
{
    if (error == -ENOENT)
        return SHADOW_NO_SERVER;
    if (error == -EDQUOT)
        return SHADOW_LIMIT;
    return error == -EHOSTUNREACH ? SHADOW_CONNECT_FAILED : SHADOW_NO_RESOURCES;
}

static void on_unreachable(struct shadow_socket *socket)
{
    end(CONTAINER_OF(socket, struct udp_shadow, socket),
        socket->has_heard_server ? SHADOW_RESET : SHADOW_CONNECT_FAILED);
}

static struct proxy_header origin_of(const struct udp_shadow *shadow)
{
    return (struct proxy_header){.is_datagram = true,
                                 .source = shadow->connection->client,
                                 .destination = *connection_local(shadow->connection)};
}

static int send_to_granted(struct udp_shadow *shadow, struct bytes datagram)
{
    const struct listener_settings *settings = shadow->connection->settings;
    struct shadow_socket *socket = &shadow->socket;
    struct proxy_header origin = origin_of(shadow);
    if (settings->datagrams.mode != DATAGRAMS_SESSION)
        return shared_sockets_send(socket->worker, socket->stats, &shadow->request, &origin,
                                   socket->dialled_port, datagram);
    int result = shadow_socket_open(socket, &shadow->request, &origin.source);
    if (result < 0)
        return result;
    udp_size_buffers(socket->socket->io.fd, SIDE_SERVER, settings->relay.socket_buffer);
    shadow->state = UDP_SHADOW_OPEN;
    list_append(&socket->worker->shadows.udp_shadows, &shadow->node);
    return shadow_socket_send(socket, &shadow->request, &origin, NULL, datagram);
}

static int send_first(struct udp_shadow *shadow, struct bytes datagram)
{
    struct server_request *request = &shadow->request;
    struct worker *worker = shadow->socket.worker;
    request->key = balance_key_of(&shadow->connection->client, (struct bytes){0});
    request->never_waits = true;
    upstream_request_server(shadow->conf->upstream, request);
    int result = -ENOENT;
    while (request->server && (result = send_to_granted(shadow, datagram)) == -EHOSTUNREACH)
        upstream_request_another(request);
    if (!ev_is_active(&worker->shadows.udp_sweep))
        timer_restart(worker->loop, &worker->shadows.udp_sweep, SHADOW_SWEEP_PERIOD);
    if (result == 0 && shadow->state == UDP_SHADOW_NEW)
        end(shadow, SHADOW_DONE);
    return result;
}

static int send_next(struct udp_shadow *shadow, struct bytes datagram)
{
    struct proxy_header origin = origin_of(shadow);
    return shadow_socket_send(&shadow->socket, &shadow->request,
                              shadow->request.rules.sends_proxy_once ? NULL : &origin, NULL,
                              datagram);
}

static void on_copied(struct relay_observer *observer, enum side sender, uint64_t offset,
                      const void *bytes, size_t length)
{
    struct udp_shadow *shadow = CONTAINER_OF(observer, struct udp_shadow, observer);
    uint64_t first = shadow->conf->selection.first;
    if (sender != SIDE_CLIENT)
        return;
    if (first && offset + length > first) {
        if (shadow->state != UDP_SHADOW_ENDED)
            end(shadow, SHADOW_CUT);
        return;
    }
    if (shadow->state != UDP_SHADOW_ENDED) {
        struct bytes datagram = {bytes, length};
        int result = shadow->state == UDP_SHADOW_NEW ? send_first(shadow, datagram)
                                                     : send_next(shadow, datagram);
        if (result == 0)
            return;
        end(shadow, failure_of(result));
    }
    counter_add(&shadow->conf->stats->counts[shadow->socket.worker->index].dropped_bytes, length);
}

static void on_closed(struct relay_observer *observer, enum close_reason reason)
{
    struct udp_shadow *shadow = CONTAINER_OF(observer, struct udp_shadow, observer);
    // Silence is how a session normally ends.
    if (shadow->state != UDP_SHADOW_ENDED)
        end(shadow, reason == CLOSE_IDLE_TIMEOUT ? SHADOW_DONE : SHADOW_ABORTED);
    free(shadow);
}

void udp_shadow_start(struct connection *connection, const struct listener_shadow *conf)
{
    static const struct relay_observer_calls calls = {.copied = on_copied, .closed = on_closed};
    struct worker *worker = connection->worker;
    counter_add(&conf->stats->counts[worker->index].opened, 1);
    struct udp_shadow *shadow = malloc(sizeof(*shadow));
    if (!shadow) {
        shadow_stats_end(conf->stats, worker->index, SHADOW_NO_RESOURCES);
        return;
    }
    *shadow = (struct udp_shadow){
        .observer.calls = &calls,
        .connection = connection,
        .conf = conf,
        .socket = {.worker = worker,
                   .stats = conf->stats,
                   .on_unreachable = on_unreachable,
                   .dialled_port = connection_dialled_port(connection)},
    };
    observers_add(connection->ops->observers(connection, true), &shadow->observer);
}

// Shadows never queue, so whoever waits for a full server is a real client.
static bool must_release_server(const struct server_request *request)
{
    const struct server *server = request->server;
    return server->sheds_sessions || server->evictions != request->server_evictions ||
           server->upstream->waiting_count > 0;
}

static void on_sweep(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct worker *worker = CONTAINER_OF(timer, struct worker, shadows.udp_sweep);
    struct worker_shadows *shared = &worker->shadows;
    list_for_each (struct udp_shadow, shadow, &shared->udp_shadows, node) {
        if (must_release_server(&shadow->request))
            end(shadow, SHADOW_EVICTED);
        else
            shadow_socket_count(&shadow->socket);
    }
    shared_sockets_sweep(worker);
    bool is_idle = list_is_empty(&shared->udp_shadows) && list_is_empty(&shared->shared_sockets);
    timer_restart(loop, timer, is_idle ? DURATION_OFF : SHADOW_SWEEP_PERIOD);
}

void udp_shadows_init(struct worker_shadows *shared)
{
    list_init(&shared->udp_shadows);
    list_init(&shared->shared_sockets);
    ev_init(&shared->udp_sweep, on_sweep);
}

void udp_shadows_stop(struct worker *worker, enum shadow_end cause)
{
    list_for_each (struct udp_shadow, shadow, &worker->shadows.udp_shadows, node)
        end(shadow, cause);
    shared_sockets_close(worker);
    ev_timer_stop(worker->loop, &worker->shadows.udp_sweep);
}
