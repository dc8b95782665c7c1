// The traffic of each listener.
#include <inttypes.h>
#include <stdio.h>

#include "daemon/http/metrics_parts.h"
#include "spliced/proxy/observe/totals.h"

#define DEFINE_WRITER(member, ...)                                                                 \
    static void write_##member(struct exposition *out, const char *name,                           \
                               const struct listener_totals *sums)                                 \
    {                                                                                              \
        expose_count(out, LABELS("listener", name), sums->member);                                 \
    }

DEFINE_WRITER(open, )
LISTENER_COUNTERS(DEFINE_WRITER, SKIP_COUNTER)

static void write_tls_sessions(struct exposition *out, const char *name,
                               const struct listener_totals *sums)
{
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++)
        for (size_t offload = 0; offload < 2; offload++)
            expose_count(out,
                         LABELS("listener", name, "peer", side_word(side), "encrypted_by",
                                tls_encrypter_word(offload)),
                         sums->tls_sessions[side][offload]);
}

static void write_tls_resumed(struct exposition *out, const char *name,
                              const struct listener_totals *sums)
{
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++)
        expose_count(out, LABELS("listener", name, "peer", side_word(side)),
                     sums->tls_resumed[side]);
}

static void write_closed(struct exposition *out, const char *name,
                         const struct listener_totals *sums)
{
    for (enum close_reason reason = 0; reason < CLOSE_REASON_COUNT; reason++)
        expose_count(out, LABELS("listener", name, "reason", close_reason_word(reason)),
                     sums->closed[reason]);
}

static void write_bytes(struct exposition *out, const char *name,
                        const struct listener_totals *sums)
{
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++)
        for (enum byte_path path = 0; path < PATH_COUNT; path++)
            expose_count(out,
                         LABELS("listener", name, "direction", side_word(side), "path",
                                byte_path_word(path)),
                         sums->bytes[side][path]);
}

static void write_datagrams(struct exposition *out, const char *name,
                            const struct listener_totals *sums)
{
    if (!sums->has_datagrams)
        return;
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++)
        expose_count(out, LABELS("listener", name, "direction", side_word(side)),
                     sums->datagrams[side]);
}

static void write_dropped_datagrams(struct exposition *out, const char *name,
                                    const struct listener_totals *sums)
{
    if (!sums->has_datagrams)
        return;
    for (enum drop_reason reason = 0; reason < DROP_REASON_COUNT; reason++)
        expose_count(out, LABELS("listener", name, "reason", drop_reason_word(reason)),
                     sums->dropped_datagrams[reason]);
}

static void write_connect_times(struct exposition *out, const char *name,
                                const struct listener_totals *sums)
{
    // Cached, because formatting the bounds for each listener is slow.
    static char bounds[CONNECT_BUCKET_COUNT][24];
    uint64_t count = 0;
    for (size_t i = 0; i < CONNECT_BUCKET_COUNT; i++) {
        bool is_last = connect_bucket_bounds[i] == DURATION_OFF;
        if (!bounds[i][0] && !is_last)
            snprintf(bounds[i], sizeof(bounds[i]), "%g", to_seconds(connect_bucket_bounds[i]));
        const char *bound = is_last ? "+Inf" : bounds[i];
        count += sums->connects[i];
        expose_sample(out, "_bucket", LABELS("listener", name, "le", bound), "%" PRIu64, count);
    }
    expose_sample(out, "_sum", LABELS("listener", name), "%.9f",
                  to_seconds((nanoseconds)sums->connect_nanoseconds));
    expose_sample(out, "_count", LABELS("listener", name), "%" PRIu64, count);
}

#define FAMILY(member, unused, metric, help) {metric, "counter", help, write_##member},

static const struct {
    const char *name, *type, *help;
    void (*write)(struct exposition *out, const char *name, const struct listener_totals *sums);
} listener_families[] = {
    {"spliced_connections", "gauge", "Connections that are open.", write_open},
    LISTENER_COUNTERS(FAMILY, FAMILY) // each row ends with a comma
    {"spliced_bytes_total", "counter", "Bytes passed on, by their sender and the path they took.",
     write_bytes},
    {"spliced_datagrams_total", "counter", "Datagrams passed on, by their sender.",
     write_datagrams},
    {"spliced_datagrams_dropped_total", "counter", "Datagrams that were not passed on.",
     write_dropped_datagrams},
    {"spliced_connect_duration_seconds", "histogram",
     "Time to get a connected server, with queueing and retries.", write_connect_times},
};

void metrics_write_listeners(struct exposition *out, const struct proxy *proxy)
{
    for (size_t i = 0; i < ARRAY_LENGTH(listener_families); i++) {
        expose_family(out, listener_families[i].name, listener_families[i].type,
                      listener_families[i].help);
        list_for_each (const struct listener, listener, &proxy->listeners.entries, entry.node) {
            struct listener_totals sums = listener_totals(listener);
            listener_families[i].write(out, listener->entry.key, &sums);
        }
    }
}
