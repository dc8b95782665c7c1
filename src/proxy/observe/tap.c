// A tap registers with the workers before it attaches to the open connections, so that it misses no
// new connection. It stops in the same order, so that no connection is left pointing at it.
#include "spliced/proxy/observe/tap.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "proxy/limits/capacity.h"
#include "spliced/base/timer.h"
#include "spliced/proxy/observe/connection_scan.h"
#include "spliced/proxy/observe/mirror_observer.h"
#include "spliced/proxy/proxy.h"

#define READER_TIMEOUT (2 * SECOND)
#define ENDING_PERIOD (10 * MILLISECOND)

// A worker has this only while it has taps. The taps share a feeder, which closes with the last.
struct worker_taps {
    struct mirror_feeder *feeder;
    size_t count;
    struct tap *items[MAX_TAPS];
};

struct registration {
    struct tap *tap;
    int error;
};

static void remove_from_worker(struct worker *worker, void *tap)
{
    struct worker_taps *taps = worker->taps;
    for (size_t i = 0; taps && i < taps->count; i++)
        if (taps->items[i] == tap)
            taps->items[i] = taps->items[--taps->count];
}

static void free_if_unused(struct worker *worker, UNUSED void *argument)
{
    if (!worker->taps || worker->taps->count > 0)
        return;
    mirror_feeder_close(worker->taps->feeder);
    free(worker->taps);
    worker->taps = NULL;
}

static void add_to_worker(struct worker *worker, void *argument)
{
    struct registration *registration = argument;
    if (registration->error == 0 && !worker->taps) {
        worker->taps = calloc(1, sizeof(*worker->taps));
        registration->error =
            worker->taps ? mirror_feeder_open(worker->index, worker->loop, &worker->taps->feeder)
                         : -ENOMEM;
    }
    if (registration->error == 0 && worker->taps)
        worker->taps->items[worker->taps->count++] = registration->tap;
}

static void join(struct connection *connection, void *argument)
{
    struct tap *tap = argument;
    // A connection that is not relaying yet comes back through tap_offer.
    if (!connection->ops->observers(connection, false) ||
        mirror_observer_is_attached(connection, tap->sink))
        return;
    if (mirror_observer_attach(connection, tap->sink, connection->worker->taps->feeder,
                               &tap->selection) == 0)
        tap->joined++;
    else
        tap->missed++;
}

static void join_at_start(struct connection *connection, void *argument)
{
    struct tap *tap = argument;
    tap->in_finishers += connection->ops->is_in_finisher;
    join(connection, tap);
}

static void leave(struct connection *connection, void *argument)
{
    const struct tap *tap = argument;
    mirror_observer_detach(connection, tap->sink);
}

void tap_offer(struct connection *connection)
{
    const struct worker_taps *taps = connection->worker->taps;
    nanoseconds now = clock_now();
    for (size_t i = 0; i < taps->count; i++)
        if (filter_matches(&taps->items[i]->filter, connection, now))
            join(connection, taps->items[i]);
}

static void leave_workers(struct tap *tap)
{
    proxy_call_workers(tap->proxy, remove_from_worker, tap);
    if (tap->joined > 0 && tap->proxy->workers[0]->is_running)
        connection_scan_apply(tap->proxy, &(struct filter){.id = tap->filter.id}, leave, tap);
    proxy_call_workers(tap->proxy, free_if_unused, NULL);
}

static struct mirror_totals release(struct tap *tap, nanoseconds deadline)
{
    ev_timer_stop(tap->proxy->loop, &tap->ending);
    struct mirror_totals totals = mirror_sink_close(tap->sink, deadline);
    totals.dropped_flows += tap->missed;
    list_remove(&tap->node);
    capacity_apply(tap->proxy);
    return totals;
}

static void on_ending(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct tap *tap = CONTAINER_OF(timer, struct tap, ending);
    if (!mirror_sink_is_finished(tap->sink)) {
        timer_restart(loop, timer, ENDING_PERIOD);
        return;
    }
    tap->on_end(tap, release(tap, 0));
    // The rings' chunks lie among the connections in the heap, so free() does not return them.
    trim_heap();
}

static int open_sink(struct tap *tap, struct sink_conf conf, int stream_fd, struct failure *failure)
{
    struct proxy *proxy = tap->proxy;
    unsigned max_before = proxy->max_connections;
    capacity_apply(proxy);
    if (proxy->max_connections < max_before && proxy->connections >= proxy->max_connections)
        return failure_set(failure, -EMFILE,
                           "the daemon's connections leave no descriptors for a tap; raise its "
                           "limit with ulimit -n or LimitNOFILE=");
    char name[32];
    snprintf(name, sizeof(name), "tap %" PRIu64, tap->id);
    conf.path = name;
    return mirror_sink_open_stream(&conf, stream_fd, proxy->worker_count, &tap->sink, failure);
}

static int join_workers(struct tap *tap, struct failure *failure)
{
    struct registration registration = {.tap = tap};
    proxy_call_workers(tap->proxy, add_to_worker, &registration);
    if (registration.error < 0)
        return failure_set(failure, registration.error, "cannot set up a tap: %s",
                           error_text(registration.error));
    bool wants_past_id = tap->filter.id && tap->filter.id <= tap->proxy->last_connection_id;
    tap->matched = connection_scan_apply(tap->proxy, &tap->filter, join_at_start, tap);
    if (wants_past_id && tap->matched == 0)
        return failure_set(failure, -ENOENT, "no connection with that id matches");
    return 0;
}

int tap_start(struct tap *tap, struct proxy *proxy, struct sink_conf conf, int stream_fd,
              struct failure *failure)
{
    if (list_length(&proxy->taps) == MAX_TAPS)
        return failure_set(failure, -EBUSY,
                           "%d taps are running, and no more may; 'splicectl status' lists them",
                           MAX_TAPS);
    tap->proxy = proxy;
    tap->id = ++proxy->last_tap_id;
    ev_init(&tap->ending, on_ending);
    list_append(&proxy->taps, &tap->node);
    int result = open_sink(tap, conf, stream_fd, failure);
    if (result == 0) {
        mirror_sink_commit(tap->sink, &conf);
        result = join_workers(tap, failure);
    }
    if (result < 0) {
        leave_workers(tap);
        release(tap, 0);
    }
    return result;
}

void tap_stop(struct tap *tap)
{
    if (tap->is_stopped)
        return;
    tap->is_stopped = true;
    leave_workers(tap);
    mirror_sink_finish_by(tap->sink, clock_now() + READER_TIMEOUT);
    timer_restart(tap->proxy->loop, &tap->ending, ENDING_PERIOD);
}

void tap_end_all(struct proxy *proxy)
{
    nanoseconds deadline = clock_now() + READER_TIMEOUT;
    list_for_each (struct tap, tap, &proxy->taps, node)
        tap_stop(tap);
    list_for_each (struct tap, tap, &proxy->taps, node)
        tap->on_end(tap, release(tap, deadline));
}
