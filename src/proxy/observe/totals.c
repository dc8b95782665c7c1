#include "spliced/proxy/observe/totals.h"

#include "spliced/proxy/proxy.h"
#include "spliced/proxy/worker.h"

#define SUM_ROW(member, ...) COUNTERS_SUM(totals.member, counts->member);

struct listener_totals listener_totals(const struct listener *listener)
{
    struct listener_totals totals = {0};
    for (unsigned i = 0; i < listener->proxy->worker_count; i++) {
        const struct listener_counts *counts = &listener->counts[i];
        // Read `closed` before `accepted`, so that no close is seen without its accept.
        LISTENER_COUNTERS(SKIP_COUNTER, SUM_ROW)
        LISTENER_COUNTERS(SUM_ROW, SKIP_COUNTER)
        COUNTERS_SUM(totals.bytes, counts->relay.bytes);
        COUNTERS_SUM(totals.connects, counts->connects);
        COUNTERS_SUM(totals.connect_nanoseconds, counts->connect_nanoseconds);
        COUNTERS_SUM(totals.datagrams, counts->datagrams.sent);
        COUNTERS_SUM(totals.dropped_datagrams, counts->datagrams.dropped);
    }
    totals.has_datagrams =
        listener->serves_udp || totals.datagrams[SIDE_CLIENT] || totals.datagrams[SIDE_SERVER];
    for (size_t i = 0; i < DROP_REASON_COUNT; i++)
        totals.has_datagrams |= totals.dropped_datagrams[i] > 0;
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
        COUNTERS_SUM(totals.calls, worker->relay.calls);
        COUNTERS_SUM(totals.fallbacks, pool->shortages);
        COUNTERS_SUM(totals.fallback_bytes, pool->shortage_bytes);
        totals.sockmap_refusals += counter_read(&worker->relay.sockmap_refusals);
        totals.accept_pauses += counter_read(&worker->accept_pauses);
    }
    uint64_t pipes = proxy->budget.pipes_open;
    totals.pipes_in_use = MIN(totals.pipes_in_use, pipes);
    totals.pipes_idle = pipes - totals.pipes_in_use;
    return totals;
}
