// Saves each counter as its sum over the workers. Loading adds the sum to the first worker's
// counter.
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "spliced/proxy/observe/totals.h"
#include "spliced/proxy/worker.h"
#include "spliced/tls/context.h"
#include "spliced/upgrade/records/records.h"

#define ADD_ROW(member, ...) COUNTERS_ADD(counts->member, totals.member);
#define CODEC_ROW(member, key, ...) codec_count(codec, key, &totals->member);

static void codec_totals(struct state_codec *codec, struct proxy *proxy,
                         struct proxy_totals *totals)
{
    proxy->last_connection_id =
        codec_number(codec, "last_connection_id", proxy->last_connection_id, INT64_MAX);
    codec_count(codec, "last_tap_id", &proxy->last_tap_id);
    codec_count(codec, "checks_passed", &proxy->upstreams.checker.passed);
    codec_count(codec, "checks_failed", &proxy->upstreams.checker.failed);
    codec_count(codec, "accept_pauses", &totals->accept_pauses);
    codec_count(codec, "sockmap_refusals", &totals->sockmap_refusals);
    codec->group = "retired_bytes";
    for (enum byte_path path = 0; path < PATH_COUNT; path++)
        codec_count(codec, byte_path_word(path), &proxy->retired_bytes[path]);
    codec->group = "calls";
    for (enum relay_call call = 0; call < CALL_COUNT; call++)
        codec_count(codec, relay_call_word(call), &totals->calls[call]);
    for (enum pipe_shortage shortage = 0; shortage < SHORTAGE_COUNT; shortage++) {
        codec->group = "shortages";
        codec_count(codec, pipe_shortage_word(shortage), &totals->fallbacks[shortage]);
        codec->group = "shortage_bytes";
        codec_count(codec, pipe_shortage_word(shortage), &totals->fallback_bytes[shortage]);
    }
}

int load_totals(struct restore *restore, struct state_codec *codec)
{
    struct proxy_totals totals = {0};
    codec_totals(codec, restore->proxy, &totals);
    struct worker *worker = restore->proxy->workers[0];
    counter_add(&worker->accept_pauses, totals.accept_pauses);
    counter_add(&worker->relay.sockmap_refusals, totals.sockmap_refusals);
    COUNTERS_ADD(worker->relay.calls, totals.calls);
    COUNTERS_ADD(worker->relay.pool.shortages, totals.fallbacks);
    COUNTERS_ADD(worker->relay.pool.shortage_bytes, totals.fallback_bytes);
    return 0;
}

static void codec_listener(struct state_codec *codec, const char **name,
                           struct listener_totals *totals)
{
    codec_name(codec, "name", name);
    LISTENER_COUNTERS(CODEC_ROW, SKIP_COUNTER)
    codec_count(codec, "connect_time", &totals->connect_nanoseconds);
    codec->group = "connects";
    for (size_t i = 0; i < CONNECT_BUCKET_COUNT; i++) {
        char bound[24] = "slower";
        if (connect_bucket_bounds[i] != DURATION_OFF)
            snprintf(bound, sizeof(bound), "%" PRId64, connect_bucket_bounds[i]);
        codec_count(codec, bound, &totals->connects[i]);
        // `bound` is about to go out of scope.
        if (codec->bad_key == bound)
            codec->bad_key = "connects";
    }
    codec->group = "closed";
    for (enum close_reason reason = 0; reason < CLOSE_REASON_COUNT; reason++)
        codec_count(codec, close_reason_word(reason), &totals->closed[reason]);
    codec->group = "datagrams";
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++)
        codec_count(codec, side_word(side), &totals->datagrams[side]);
    codec->group = "dropped_datagrams";
    for (enum drop_reason reason = 0; reason < DROP_REASON_COUNT; reason++)
        codec_count(codec, drop_reason_word(reason), &totals->dropped_datagrams[reason]);
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        codec->group = side == SIDE_CLIENT ? "client_bytes" : "server_bytes";
        for (enum byte_path path = 0; path < PATH_COUNT; path++)
            codec_count(codec, byte_path_word(path), &totals->bytes[side][path]);
        codec->group = side == SIDE_CLIENT ? "client_tls" : "server_tls";
        codec_count(codec, tls_encrypter_word(false), &totals->tls_sessions[side][false]);
        codec_count(codec, tls_encrypter_word(true), &totals->tls_sessions[side][true]);
        codec_count(codec, "resumed", &totals->tls_resumed[side]);
    }
}

int load_listener(struct restore *restore, struct state_codec *codec)
{
    const char *name = NULL;
    struct listener_totals totals = {0};
    codec_listener(codec, &name, &totals);
    struct listener *listener = listener_get(restore->proxy, name);
    if (!listener)
        return -ENOMEM;
    struct listener_counts *counts = &listener->counts[0];
    LISTENER_COUNTERS(ADD_ROW, ADD_ROW)
    COUNTERS_ADD(counts->relay.bytes, totals.bytes);
    COUNTERS_ADD(counts->connects, totals.connects);
    COUNTERS_ADD(counts->connect_nanoseconds, totals.connect_nanoseconds);
    COUNTERS_ADD(counts->datagrams.sent, totals.datagrams);
    COUNTERS_ADD(counts->datagrams.dropped, totals.dropped_datagrams);
    return 0;
}

struct saved_shadows {
    const char *listener, *target;
    struct shadow_totals totals;
};

static void codec_shadows(struct state_codec *codec, struct saved_shadows *saved)
{
    codec_name(codec, "listener", &saved->listener);
    codec_name(codec, "target", &saved->target);
    codec_count(codec, "opened", &saved->totals.opened);
    codec_count(codec, "bytes", &saved->totals.bytes);
    codec_count(codec, "teed_bytes", &saved->totals.teed_bytes);
    codec_count(codec, "dropped_bytes", &saved->totals.dropped_bytes);
    codec->group = "ended";
    for (enum shadow_end end = 0; end < SHADOW_END_COUNT; end++)
        codec_count(codec, shadow_end_word(end), &saved->totals.ended[end]);
}

int load_shadows(struct restore *restore, struct state_codec *codec)
{
    struct proxy *proxy = restore->proxy;
    struct saved_shadows saved = {0};
    codec_shadows(codec, &saved);
    struct shadow_stats *stats =
        shadow_stats_get(&proxy->shadow_stats, saved.listener, saved.target, proxy->worker_count);
    if (!stats)
        return -ENOMEM;
    struct shadow_counts *counts = &stats->counts[0];
    counter_add(&counts->opened, saved.totals.opened);
    counter_add(&counts->bytes, saved.totals.bytes);
    counter_add(&counts->teed_bytes, saved.totals.teed_bytes);
    counter_add(&counts->dropped_bytes, saved.totals.dropped_bytes);
    COUNTERS_ADD(counts->ended, saved.totals.ended);
    return 0;
}

void save_counts(struct proxy *proxy, struct state_codec *codec)
{
    struct proxy_totals totals = proxy_totals(proxy);
    codec_begin(codec, "totals");
    codec_totals(codec, proxy, &totals);
    codec_end(codec);
    list_for_each (const struct listener, listener, &proxy->listeners.entries, entry.node) {
        const char *name = listener->entry.key;
        struct listener_totals own = listener_totals(listener);
        if (own.accepted == 0 && !own.has_datagrams)
            continue;
        codec_begin(codec, "listener");
        codec_listener(codec, &name, &own);
        codec_end(codec);
    }
    list_for_each (const struct shadow_stats, stats, &proxy->shadow_stats.entries, entry.node) {
        codec_begin(codec, "shadows");
        codec_shadows(codec, &(struct saved_shadows){stats->listener, stats->target,
                                                     shadow_stats_totals(stats)});
        codec_end(codec);
    }
}
