#include "spliced/proxy/shadow/stats.h"

#include "spliced/base/text.h"

static const struct {
    const char *word, *cause;
} ends[SHADOW_END_COUNT] = {
    [SHADOW_DONE] = {"done", NULL},
    [SHADOW_ABORTED] = {"aborted", NULL},
    [SHADOW_CUT] = {"cut", NULL},
    [SHADOW_NO_SERVER] = {"no-server", "no server is up and free"},
    [SHADOW_CONNECT_FAILED] = {"connect-failed", "cannot connect"},
    [SHADOW_RESET] = {"reset", "the shadow server reset the connection"},
    [SHADOW_OVERFLOW] = {"overflow",
                         "the shadow server is too slow; lower sample= or raise buffer="},
    [SHADOW_STALLED] = {"stalled", "the shadow server did not take its bytes in time"},
    [SHADOW_EVICTED] = {"evicted", "its server is out of use, or real clients wait for it"},
    [SHADOW_LIMIT] = {"limit", "shadows have used their share of descriptors or ports; lower "
                               "sample= or raise the descriptor limit"},
    [SHADOW_NO_RESOURCES] = {"no-resources", "out of memory, sockets or pipes"},
    [SHADOW_SHUTDOWN] = {"shutdown", "spliced is stopping"},
    [SHADOW_UPGRADE] = {"upgrade", "spliced is being upgraded"},
};

const char *shadow_end_word(enum shadow_end end)
{
    return ends[end].word;
}

static void destroy(struct registry_entry *entry)
{
    struct shadow_stats *stats = CONTAINER_OF(entry, struct shadow_stats, entry);
    free(stats->listener);
    free(stats->target);
    free(stats);
}

void shadow_stats_registry_init(struct registry *registry)
{
    registry_init(registry, destroy);
}

struct shadow_stats *shadow_stats_get(struct registry *registry, const char *listener,
                                      const char *target, unsigned worker_count)
{
    AUTO_TEXT struct text key = {0};
    text_printf(&key, "%s\n%s", listener, target);
    if (key.failed)
        return NULL;
    struct registry_entry *entry = registry_find(registry, key.data);
    if (entry)
        return CONTAINER_OF(entry, struct shadow_stats, entry);
    struct shadow_stats *stats =
        allocate_aligned(sizeof(*stats) + worker_count * sizeof(stats->counts[0]));
    if (!stats)
        return NULL;
    stats->worker_count = worker_count;
    for (unsigned i = 0; i < worker_count; i++)
        list_init(&stats->counts[i].shared_sockets);
    stats->listener = strdup(listener);
    stats->target = strdup(target);
    if (!stats->listener || !stats->target) {
        destroy(&stats->entry);
        return NULL;
    }
    return registry_add(registry, &stats->entry, key.data) < 0 ? NULL : stats;
}

void shadow_stats_end(struct shadow_stats *stats, unsigned worker, enum shadow_end end)
{
    counter_add(&stats->counts[worker].ended[end], 1);
    if (end >= SHADOW_FIRST_FAILURE)
        log_limited(&stats->failure_log, LOG_LEVEL_WARN,
                    "listen %s: a shadow connection to %s is given up (%s): %s", stats->listener,
                    stats->target, ends[end].word, ends[end].cause);
}

struct shadow_totals shadow_stats_totals(const struct shadow_stats *stats)
{
    struct shadow_totals totals = {0};
    for (unsigned i = 0; i < stats->worker_count; i++) {
        const struct shadow_counts *counts = &stats->counts[i];
        for (size_t end = 0; end < SHADOW_END_COUNT; end++)
            totals.ended[end] += counter_read(&counts->ended[end]);
        totals.opened += counter_read(&counts->opened);
        totals.bytes += counter_read(&counts->bytes);
        totals.teed_bytes += counter_read(&counts->teed_bytes);
        totals.dropped_bytes += counter_read(&counts->dropped_bytes);
    }
    totals.open = totals.opened;
    for (size_t end = 0; end < SHADOW_END_COUNT; end++) {
        totals.open -= MIN(totals.ended[end], totals.open);
        totals.failed += end >= SHADOW_FIRST_FAILURE ? totals.ended[end] : 0;
    }
    return totals;
}
