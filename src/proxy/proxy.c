#include "spliced/proxy/proxy.h"

#include "spliced/base/timer.h"

void proxy_call_workers(struct proxy *proxy, void (*function)(struct worker *, void *),
                        void *argument)
{
    for (unsigned i = 0; i < proxy->worker_count; i++)
        worker_call(proxy->workers[i], function, argument);
}

static void do_nothing(UNUSED struct worker *worker, UNUSED void *argument)
{
}

void proxy_hear_from_workers(struct proxy *proxy)
{
    proxy_call_workers(proxy, do_nothing, NULL);
}

void proxy_sweep(struct proxy *proxy)
{
    if (proxy->is_sweeping_paused)
        return;
    bool has_lingering = registry_sweep(&proxy->listen_sockets);
    has_lingering |= registry_sweep(&proxy->listeners);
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
