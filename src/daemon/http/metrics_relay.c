// How bytes are moved: pipes, the kernel relay, mirrors and shadows.
#include "daemon/http/metrics_parts.h"
#include "spliced/proxy/observe/totals.h"
#include "spliced/proxy/plan.h"

static void write_shortages(struct exposition *out, const uint64_t counts[SHORTAGE_COUNT])
{
    for (enum pipe_shortage shortage = 0; shortage < SHORTAGE_COUNT; shortage++)
        expose_count(out, LABELS("reason", pipe_shortage_word(shortage)), counts[shortage]);
}

static void write_paths(struct exposition *out, const struct proxy *proxy)
{
    struct proxy_totals totals = proxy_totals(proxy);
    expose_family(out, "spliced_relay_system_calls_total", "counter",
                  "System calls that the relay made to move bytes.");
    for (enum relay_call call = 0; call < CALL_COUNT; call++)
        expose_count(out, LABELS("call", relay_call_word(call)), totals.calls[call]);
    expose_family(out, "spliced_pipes", "gauge", "Pipes in the pool.");
    expose_count(out, LABELS("state", "in-use"), totals.pipes_in_use);
    expose_count(out, LABELS("state", "idle"), totals.pipes_idle);
    expose_one(out, "spliced_pipes_limit", "gauge", "The most pipes that the pool may hold.",
               proxy->budget.pipe_limit);
    expose_one(out, "spliced_pipe_size_bytes", "gauge", "The size asked for a new pipe.",
               proxy->budget.pipe_size);
    expose_family(out, "spliced_copy_fallbacks_total", "counter",
                  "Reads that were copied, not spliced, for lack of a pipe.");
    write_shortages(out, totals.fallbacks);
    expose_family(out, "spliced_copy_fallback_bytes_total", "counter",
                  "Bytes that were copied, not spliced, for lack of a pipe.");
    write_shortages(out, totals.fallback_bytes);
    const struct sockmap *map = proxy->kernel.map;
    expose_one(out, "spliced_kernel_relay_connections", "gauge", "Connections in the BPF map.",
               map ? sockmap_in_use(map) : 0);
    expose_one(out, "spliced_kernel_relay_capacity", "gauge",
               "Room in the BPF map; 0 if there is none.", map ? sockmap_capacity(map) : 0);
    expose_one(out, "spliced_kernel_relay_refused_total", "counter",
               "Connections that found the BPF map full.", totals.sockmap_refusals);
}

static void write_mirrors(struct exposition *out, const struct proxy *proxy)
{
    expose_family(out, "spliced_mirror_bytes_total", "counter", "Bytes written to the mirror.");
    list_for_each (const struct sink, sink, &proxy->sinks.sinks.entries, entry.node)
        expose_count(out, LABELS("mirror", sink->entry.key),
                     mirror_sink_totals(sink->mirror).bytes);
    expose_family(out, "spliced_mirror_dropped_bytes_total", "counter",
                  "Bytes that the mirror selected and lost.");
    list_for_each (const struct sink, sink, &proxy->sinks.sinks.entries, entry.node)
        expose_count(out, LABELS("mirror", sink->entry.key),
                     mirror_sink_totals(sink->mirror).dropped_bytes);
}

#define SHADOW_LABELS(stats) "listener", (stats)->listener, "shadow", (stats)->target

static void write_shadows(struct exposition *out, const struct proxy *proxy)
{
    const struct list *all_stats = &proxy->shadow_stats.entries;
    expose_family(out, "spliced_shadow_connections", "gauge", "Shadow connections that are open.");
    list_for_each (const struct shadow_stats, stats, all_stats, entry.node)
        expose_count(out, LABELS(SHADOW_LABELS(stats)), shadow_stats_totals(stats).open);
    expose_family(out, "spliced_shadow_connections_closed_total", "counter",
                  "Shadow connections that have ended.");
    list_for_each (const struct shadow_stats, stats, all_stats, entry.node) {
        struct shadow_totals totals = shadow_stats_totals(stats);
        for (enum shadow_end end = 0; end < SHADOW_END_COUNT; end++)
            expose_count(out, LABELS(SHADOW_LABELS(stats), "reason", shadow_end_word(end)),
                         totals.ended[end]);
    }
    expose_family(out, "spliced_shadow_bytes_total", "counter",
                  "Bytes that the shadow has acknowledged, or was sent over UDP.");
    list_for_each (const struct shadow_stats, stats, all_stats, entry.node)
        expose_count(out, LABELS(SHADOW_LABELS(stats)), shadow_stats_totals(stats).bytes);
    expose_family(out, "spliced_shadow_dropped_bytes_total", "counter",
                  "Bytes that were meant for the shadow and lost.");
    list_for_each (const struct shadow_stats, stats, all_stats, entry.node)
        expose_count(out, LABELS(SHADOW_LABELS(stats)), shadow_stats_totals(stats).dropped_bytes);
}

void metrics_write_relay(struct exposition *out, const struct proxy *proxy)
{
    write_paths(out, proxy);
    write_mirrors(out, proxy);
    write_shadows(out, proxy);
}
