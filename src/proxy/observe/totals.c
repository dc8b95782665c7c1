#include "spliced/proxy/observe/totals.h"

#include "spliced/proxy/proxy.h"
#include "spliced/proxy/worker.h"

static void add_counters(uint64_t *sums, const struct counter *counters, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sums[i] += counter_read(&counters[i]);
}

struct listener_totals listener_totals(const struct listener *listener)
{
    struct listener_totals totals = {0};
    for (unsigned i = 0; i < listener->proxy->worker_count; i++) {
        const struct listener_counts *counts = &listener->counts[i];
        // Ends are read before starts, so that no end is seen without its start.
        add_counters(totals.closed, counts->closed, CLOSE_REASON_COUNT);
        totals.fallbacks += counter_read(&counts->fallbacks);
        totals.accepted += counter_read(&counts->accepted);
        add_counters(totals.bytes[SIDE_CLIENT], counts->relay.bytes[SIDE_CLIENT], PATH_COUNT);
        add_counters(totals.bytes[SIDE_SERVER], counts->relay.bytes[SIDE_SERVER], PATH_COUNT);
        add_counters(totals.tls_sessions[SIDE_CLIENT], counts->tls_sessions[SIDE_CLIENT], 2);
        add_counters(totals.tls_sessions[SIDE_SERVER], counts->tls_sessions[SIDE_SERVER], 2);
        add_counters(totals.tls_resumed, counts->tls_resumed, 2);
        add_counters(totals.connects, counts->connects, CONNECT_BUCKET_COUNT);
        totals.connect_nanoseconds += counter_read(&counts->connect_nanoseconds);
    }
    totals.open = totals.accepted;
    for (size_t i = 0; i < CLOSE_REASON_COUNT; i++)
        totals.open -= MIN(totals.closed[i], totals.open);
    return totals;
}

struct proxy_totals proxy_totals(const struct proxy *proxy)
{
    struct proxy_totals totals = {0};
    for (size_t path = 0; path < PATH_COUNT; path++)
        totals.bytes[path] = proxy->retired_bytes[path];
    list_for_each (const struct listener, listener, &proxy->listeners.entries, entry.node) {
        struct listener_totals own = listener_totals(listener);
        totals.open += own.open;
        for (size_t path = 0; path < PATH_COUNT; path++)
            totals.bytes[path] += own.bytes[SIDE_CLIENT][path] + own.bytes[SIDE_SERVER][path];
    }
    for (unsigned i = 0; i < proxy->worker_count; i++) {
        const struct worker *worker = proxy->workers[i];
        const struct pool *pool = &worker->relay.pool;
        uint64_t returned = counter_read(&pool->returned);
        totals.pipes_in_use += MAX(counter_read(&pool->lent), returned) - returned;
        add_counters(totals.calls, worker->relay.calls, CALL_COUNT);
        add_counters(totals.fallbacks, pool->shortages, SHORTAGE_COUNT);
        add_counters(totals.fallback_bytes, pool->shortage_bytes, SHORTAGE_COUNT);
        totals.sockmap_refusals += counter_read(&worker->relay.sockmap_refusals);
        totals.accept_pauses += counter_read(&worker->accept_pauses);
    }
    uint64_t pipes = proxy->budget.pipes_open;
    totals.pipes_in_use = MIN(totals.pipes_in_use, pipes);
    totals.pipes_idle = pipes - totals.pipes_in_use;
    return totals;
}
