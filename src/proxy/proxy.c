#include "spliced/proxy/proxy.h"

#include <errno.h>

#include "spliced/base/timer.h"
#include "spliced/proxy/observe/connection_scan.h"
#include "spliced/proxy/observe/tap.h"
#include "spliced/proxy/plan.h"

#define SWEEP_PERIOD (250 * MILLISECOND)

void proxy_call_workers(struct proxy *proxy, void (*function)(struct worker *, void *),
                        void *argument)
{
    for (unsigned i = 0; i < proxy->worker_count; i++)
        worker_call(proxy->workers[i], function, argument);
}

static void answer(UNUSED struct worker *worker, UNUSED void *argument)
{
}

void proxy_hear_from_workers(struct proxy *proxy)
{
    proxy_call_workers(proxy, answer, NULL);
}

void proxy_sweep(struct proxy *proxy)
{
    if (proxy->is_sweeping_paused)
        return;
    bool has_lingering = registry_sweep(&proxy->listeners);
    has_lingering |= registry_sweep(&proxy->shadow_stats);
    has_lingering |= upstream_set_sweep(&proxy->upstreams);
    has_lingering |= sink_set_sweep(&proxy->sinks);
    timer_restart(proxy->loop, &proxy->sweep, has_lingering ? SWEEP_PERIOD : DURATION_OFF);
}

void proxy_pause_sweeping(struct proxy *proxy, bool is_paused)
{
    proxy->is_sweeping_paused = is_paused;
    proxy_sweep(proxy);
}

static void on_sweep(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    proxy_sweep(CONTAINER_OF(timer, struct proxy, sweep));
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
    listen_socket_registry_init(&proxy->listen_sockets);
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
    if (!proxy->workers)
        return -ENOMEM;
    while (result == 0 && proxy->worker_count < workers) {
        result = worker_open(proxy, proxy->worker_count, &proxy->workers[proxy->worker_count]);
        proxy->worker_count += result == 0;
    }
    return result;
}

int proxy_start_workers(struct proxy *proxy)
{
    int result = 0;
    for (unsigned i = 0; i < proxy->worker_count && result == 0; i++)
        result = worker_start(proxy->workers[i]);
    return result;
}

void proxy_pause_workers(struct proxy *proxy)
{
    for (unsigned i = 0; i < proxy->worker_count; i++)
        worker_ask_to_pause(proxy->workers[i]);
    for (unsigned i = 0; i < proxy->worker_count; i++)
        worker_wait_for_pause(proxy->workers[i]);
}

int proxy_open_feeders(struct proxy *proxy, struct failure *failure)
{
    for (unsigned i = 0; i < proxy->worker_count; i++) {
        struct worker *worker = proxy->workers[i];
        int result = worker->feeder ? 0 : mirror_feeder_open(i, worker->loop, &worker->feeder);
        if (result < 0)
            return failure_set(failure, result, "cannot set up mirroring: %s", error_text(result));
    }
    return 0;
}

void proxy_drain(struct proxy *proxy, void (*on_drained)(struct proxy *))
{
    plan_close_listen_sockets(proxy->plan);
    proxy->on_drained = on_drained;
    proxy->is_draining = true;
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
    ev_timer_stop(proxy->loop, &proxy->sweep);
    ev_timer_stop(proxy->loop, &proxy->pauses.tick);
}
