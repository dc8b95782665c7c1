#include "spliced/proxy/lifecycle.h"

#include <errno.h>

#include "spliced/base/loop.h"
#include "spliced/base/timer.h"
#include "spliced/proxy/connection/keepalive.h"
#include "spliced/proxy/connection/stream.h"
#include "spliced/proxy/observe/client_totals.h"
#include "spliced/proxy/observe/connection_scan.h"
#include "spliced/proxy/observe/tap.h"
#include "spliced/proxy/plan.h"
#include "spliced/proxy/recent/recent_list.h"
#include "spliced/proxy/shadow/shadow.h"
#include "spliced/proxy/udp/udp.h"

int worker_init(struct worker *worker, struct proxy *proxy, unsigned index)
{
    *worker = (struct worker){.proxy = proxy, .index = index, .loop = loop_new()};
    if (!worker->loop)
        return -errno;
    mailbox_init(&worker->mailbox, worker->loop);
    list_init(&worker->connections);
    keepalive_sweep_init(&worker->keepalives);
    acceptors_init_worker(worker);
    worker_shadows_init(&worker->shadows);
    return relay_context_init(&worker->relay, &worker->mailbox, &proxy->budget,
                              &stream_relay_callbacks);
}

void worker_stop(struct worker *worker)
{
    worker_ask_to_pause(worker);
    worker_wait_for_pause(worker);
    list_for_each (struct connection, connection, &worker->connections, node)
        connection_close(connection, CLOSE_SHUTDOWN);
    worker_shadows_stop(&worker->shadows, SHADOW_SHUTDOWN);
}

static void worker_close(struct worker *worker)
{
    relay_context_free(&worker->relay);
    mirror_feeder_close(worker->feeder);
    ev_loop_destroy(worker->loop);
    free(worker->clients);
    free(worker);
}

static int worker_open(struct proxy *proxy, unsigned index, struct worker **worker)
{
    struct worker *made = malloc(sizeof(*made));
    if (!made)
        return -ENOMEM;
    int result = worker_init(made, proxy, index);
    if (result == 0 && !(made->clients = worker_clients_new()))
        result = -ENOMEM;
    if (result == 0)
        *worker = made;
    else if (made->loop)
        worker_close(made);
    else
        free(made);
    return result;
}

static void on_sweep(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct proxy *proxy = CONTAINER_OF(timer, struct proxy, sweep);
    if (!proxy->is_sweeping_paused)
        listen_sockets_empty_unwanted(proxy);
    proxy_sweep(proxy);
}

static void on_drained_message(struct message *message)
{
    struct proxy *proxy = CONTAINER_OF(message, struct proxy, drained);
    if (proxy->connections == 0)
        proxy->on_drained(proxy);
}

static void evict_connection(struct connection *connection, void *argument)
{
    const struct upstream *upstream = argument;
    const struct server *server = connection->server;
    if (connection->has_fallen_back && upstream->is_evicting_fallbacks &&
        connection->settings->targets[connection->target].upstream == upstream)
        connection_close(connection, CLOSE_FAILBACK);
    else if (server && server->upstream == upstream && server->is_being_evicted)
        connection_close(connection, server->is_usable ? CLOSE_FAILBACK : CLOSE_SERVER_DOWN);
}

static void evict(struct upstream_set *set, const struct upstream *upstream)
{
    connection_scan_apply(CONTAINER_OF(set, struct proxy, upstreams), &(struct filter){0},
                          evict_connection, (void *)upstream);
}

static void ask_for_sweep(struct upstream_set *set)
{
    struct proxy *proxy = CONTAINER_OF(set, struct proxy, upstreams);
    if (!ev_is_active(&proxy->sweep))
        timer_restart(proxy->loop, &proxy->sweep, SWEEP_PERIOD);
}

int proxy_init(struct proxy *proxy, struct ev_loop *loop, unsigned workers)
{
    *proxy = (struct proxy){
        .loop = loop,
        .drained.deliver = on_drained_message,
        .upstreams = {.evict = evict, .ask_for_sweep = ask_for_sweep},
    };
    mailbox_init(&proxy->mailbox, loop);
    pause_log_init(&proxy->pauses, loop);
    ev_init(&proxy->sweep, on_sweep);
    listen_socket_registry_init(proxy);
    listener_registry_init(&proxy->listeners);
    shadow_stats_registry_init(&proxy->shadow_stats);
    sink_set_init(&proxy->sinks);
    list_init(&proxy->taps);
    list_init(&proxy->pending_handshakes);
    pthread_mutex_init(&proxy->handshakes_lock, NULL);
    int result = upstream_set_init(&proxy->upstreams, &proxy->mailbox, workers);
    if (result == 0)
        result = inherited_take(&proxy->inherited);
    proxy->workers = (struct worker **)calloc(workers, sizeof(struct worker *));
    proxy->recent = recent_list_new();
    if (!proxy->workers || !proxy->recent)
        return -ENOMEM;
    while (result == 0 && proxy->worker_count < workers) {
        result = worker_open(proxy, proxy->worker_count, &proxy->workers[proxy->worker_count]);
        proxy->worker_count += result == 0;
    }
    return result;
}

void proxy_drain(struct proxy *proxy, void (*on_drained)(struct proxy *))
{
    plan_close_listen_sockets(proxy->plan);
    proxy->listening_descriptors = 0;
    proxy->on_drained = on_drained;
    proxy->is_draining = true;
    proxy_call_workers(proxy, udp_worker_drain, NULL);
    proxy_sweep(proxy);
    mailbox_post(&proxy->mailbox, &proxy->drained);
}

void proxy_free(struct proxy *proxy)
{
    if (proxy->plan)
        plan_close_listen_sockets(proxy->plan);
    for (unsigned i = 0; i < proxy->worker_count; i++)
        worker_stop(proxy->workers[i]);
    tap_end_all(proxy);
    plan_free(proxy->plan);
    for (unsigned i = 0; i < proxy->worker_count; i++)
        udp_worker_free(proxy->workers[i]);
    registry_free(&proxy->listen_sockets);
    registry_free(&proxy->listeners);
    registry_free(&proxy->shadow_stats);
    upstream_set_free(&proxy->upstreams);
    sink_set_free(&proxy->sinks);
    access_log_close(&proxy->access_log);
    kernel_relay_free(&proxy->kernel);
    inherited_free(&proxy->inherited);
    for (unsigned i = 0; i < proxy->worker_count; i++)
        worker_close(proxy->workers[i]);
    free((void *)proxy->workers);
    recent_list_free(proxy->recent);
    ev_timer_stop(proxy->loop, &proxy->sweep);
    ev_timer_stop(proxy->loop, &proxy->pauses.tick);
}
