// Counters travel as sums over the workers, and the first worker takes them on.
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "spliced/proxy/totals.h"
#include "spliced/proxy/worker.h"
#include "spliced/tls/context.h"
#include "spliced/upgrade/restore.h"

static void add_all(struct counter *counters, const uint64_t *amounts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        counter_add(&counters[i], amounts[i]);
}

static void carry_totals(struct carrier *carrier, struct proxy *proxy, struct proxy_totals *totals)
{
    proxy->last_connection_id =
        carry_number(carrier, "last_connection_id", proxy->last_connection_id, INT64_MAX);
    carry_count(carrier, "last_tap_id", &proxy->last_tap_id);
    carry_count(carrier, "checks_passed", &proxy->upstreams.checker.passed);
    carry_count(carrier, "checks_failed", &proxy->upstreams.checker.failed);
    carry_count(carrier, "accept_pauses", &totals->accept_pauses);
    carry_count(carrier, "sockmap_refusals", &totals->sockmap_refusals);
    carrier->group = "retired_bytes";
    for (enum byte_path path = 0; path < PATH_COUNT; path++)
        carry_count(carrier, byte_path_word(path), &proxy->retired_bytes[path]);
    carrier->group = "calls";
    for (enum relay_call call = 0; call < CALL_COUNT; call++)
        carry_count(carrier, relay_call_word(call), &totals->calls[call]);
    for (enum pipe_shortage shortage = 0; shortage < SHORTAGE_COUNT; shortage++) {
        carrier->group = "shortages";
        carry_count(carrier, pipe_shortage_word(shortage), &totals->fallbacks[shortage]);
        carrier->group = "shortage_bytes";
        carry_count(carrier, pipe_shortage_word(shortage), &totals->fallback_bytes[shortage]);
    }
}

int load_totals(struct restore *restore, struct carrier *carrier)
{
    struct proxy_totals totals = {0};
    carry_totals(carrier, restore->proxy, &totals);
    struct worker *worker = restore->proxy->workers[0];
    counter_add(&worker->accept_pauses, totals.accept_pauses);
    counter_add(&worker->relay.sockmap_refusals, totals.sockmap_refusals);
    add_all(worker->relay.calls, totals.calls, CALL_COUNT);
    add_all(worker->relay.pool.shortages, totals.fallbacks, SHORTAGE_COUNT);
    add_all(worker->relay.pool.shortage_bytes, totals.fallback_bytes, SHORTAGE_COUNT);
    return 0;
}

static void carry_listener(struct carrier *carrier, const char **name,
                           struct listener_totals *totals)
{
    carry_name(carrier, "name", name);
    carry_count(carrier, "accepted", &totals->accepted);
    carry_count(carrier, "fallbacks", &totals->fallbacks);
    carry_count(carrier, "connect_time", &totals->connect_nanoseconds);
    carrier->group = "connects";
    for (size_t i = 0; i < CONNECT_BUCKET_COUNT; i++) {
        char bound[24] = "slower";
        if (connect_bucket_bounds[i] != DURATION_OFF)
            snprintf(bound, sizeof(bound), "%" PRId64, connect_bucket_bounds[i]);
        carry_count(carrier, bound, &totals->connects[i]);
        // That key is about to go.
        if (carrier->bad_key == bound)
            carrier->bad_key = "connects";
    }
    carrier->group = "closed";
    for (enum close_reason reason = 0; reason < CLOSE_REASON_COUNT; reason++)
        carry_count(carrier, close_reason_word(reason), &totals->closed[reason]);
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        carrier->group = side == SIDE_CLIENT ? "client_bytes" : "server_bytes";
        for (enum byte_path path = 0; path < PATH_COUNT; path++)
            carry_count(carrier, byte_path_word(path), &totals->bytes[side][path]);
        carrier->group = side == SIDE_CLIENT ? "client_tls" : "server_tls";
        carry_count(carrier, tls_encrypter_word(false), &totals->tls_sessions[side][false]);
        carry_count(carrier, tls_encrypter_word(true), &totals->tls_sessions[side][true]);
        carry_count(carrier, "resumed", &totals->tls_resumed[side]);
    }
}

int load_listener(struct restore *restore, struct carrier *carrier)
{
    const char *name = NULL;
    struct listener_totals totals = {0};
    carry_listener(carrier, &name, &totals);
    struct listener *listener = listener_get(restore->proxy, name);
    if (!listener)
        return -ENOMEM;
    struct listener_counts *counts = &listener->counts[0];
    counter_add(&counts->accepted, totals.accepted);
    counter_add(&counts->fallbacks, totals.fallbacks);
    counter_add(&counts->connect_nanoseconds, totals.connect_nanoseconds);
    add_all(counts->connects, totals.connects, CONNECT_BUCKET_COUNT);
    add_all(counts->closed, totals.closed, CLOSE_REASON_COUNT);
    add_all(counts->tls_resumed, totals.tls_resumed, 2);
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        add_all(counts->relay.bytes[side], totals.bytes[side], PATH_COUNT);
        add_all(counts->tls_sessions[side], totals.tls_sessions[side], 2);
    }
    return 0;
}

struct saved_shadows {
    const char *listener, *target;
    struct shadow_totals totals;
};

static void carry_shadows(struct carrier *carrier, struct saved_shadows *saved)
{
    carry_name(carrier, "listener", &saved->listener);
    carry_name(carrier, "target", &saved->target);
    carry_count(carrier, "opened", &saved->totals.opened);
    carry_count(carrier, "bytes", &saved->totals.bytes);
    carry_count(carrier, "teed_bytes", &saved->totals.teed_bytes);
    carry_count(carrier, "dropped_bytes", &saved->totals.dropped_bytes);
    carrier->group = "ended";
    for (enum shadow_end end = 0; end < SHADOW_END_COUNT; end++)
        carry_count(carrier, shadow_end_word(end), &saved->totals.ended[end]);
}

int load_shadows(struct restore *restore, struct carrier *carrier)
{
    struct proxy *proxy = restore->proxy;
    struct saved_shadows saved = {0};
    carry_shadows(carrier, &saved);
    struct shadow_tally *tally =
        shadow_tally_get(&proxy->shadow_tallies, saved.listener, saved.target, proxy->worker_count);
    if (!tally)
        return -ENOMEM;
    struct shadow_counts *counts = &tally->counts[0];
    counter_add(&counts->opened, saved.totals.opened);
    counter_add(&counts->bytes, saved.totals.bytes);
    counter_add(&counts->teed_bytes, saved.totals.teed_bytes);
    counter_add(&counts->dropped_bytes, saved.totals.dropped_bytes);
    add_all(counts->ended, saved.totals.ended, SHADOW_END_COUNT);
    return 0;
}

void save_counts(struct proxy *proxy, struct carrier *carrier)
{
    struct proxy_totals totals = proxy_totals(proxy);
    carrier_begin(carrier, "totals");
    carry_totals(carrier, proxy, &totals);
    carrier_end(carrier);
    list_for_each (const struct listener, listener, &proxy->listeners.entries, entry.node) {
        const char *name = listener->entry.key;
        struct listener_totals own = listener_totals(listener);
        if (own.accepted == 0)
            continue;
        carrier_begin(carrier, "listener");
        carry_listener(carrier, &name, &own);
        carrier_end(carrier);
    }
    list_for_each (const struct shadow_tally, tally, &proxy->shadow_tallies.entries, entry.node) {
        carrier_begin(carrier, "shadows");
        carry_shadows(carrier, &(struct saved_shadows){tally->listener, tally->target,
                                                       shadow_tally_totals(tally)});
        carrier_end(carrier);
    }
}
