#include "daemon/http/metrics.h"

#include <inttypes.h>
#include <stdio.h>

#include "spliced/base/file.h"
#include "spliced/proxy/observe/connection_scan.h"
#include "spliced/proxy/observe/totals.h"
#include "spliced/tls/metrics.h"
#include "spliced/wire/exposition.h"

static void expose_one(struct exposition *out, const char *name, const char *type, const char *help,
                       uint64_t count)
{
    expose_family(out, name, type, help);
    expose_count(out, NULL, count);
}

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

static void write_listeners(struct exposition *out, const struct proxy *proxy)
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

#define SERVER_LABELS(server)                                                                      \
    "upstream", (server)->upstream->entry.key, "server", (server)->name, "address",                \
        (server)->is_repeat ? (server)->entry.key : (server)->address_text

static void write_server_state(struct exposition *out, const struct server *server)
{
    for (enum server_state state = 0; state < SERVER_STATE_COUNT; state++)
        expose_count(out, LABELS(SERVER_LABELS(server), "state", server_state_word(state)),
                     state == server_state(server));
}

static void write_server_changes(struct exposition *out, const struct server *server)
{
    expose_count(out, LABELS(SERVER_LABELS(server)), server->health_changes);
}

static void write_server_open(struct exposition *out, const struct server *server)
{
    expose_count(out, LABELS(SERVER_LABELS(server)), server->connections);
}

static void write_server_connects(struct exposition *out, const struct server *server)
{
    expose_count(out, LABELS(SERVER_LABELS(server), "result", "success"), server->connected);
    expose_count(out, LABELS(SERVER_LABELS(server), "result", "failure"), server->connect_failures);
}

static void write_server_bytes(struct exposition *out, const struct server *server)
{
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++)
        expose_count(out, LABELS(SERVER_LABELS(server), "direction", side_word(side)),
                     server_bytes(server, side));
}

static const struct {
    const char *name, *type, *help;
    void (*write)(struct exposition *out, const struct server *server);
} server_families[] = {
    {"spliced_server_state", "gauge", "1 for the state that the server is in.", write_server_state},
    {"spliced_server_health_changes_total", "counter", "Changes between unchecked, up and down.",
     write_server_changes},
    {"spliced_server_connections", "gauge", "Connections that use the server or are dialling it.",
     write_server_open},
    {"spliced_server_connects_total", "counter", "Attempts to connect for a client.",
     write_server_connects},
    {"spliced_server_bytes_total", "counter", "Bytes passed on, by their sender.",
     write_server_bytes},
};

// Beyond this many servers, buckets would make up most of a very large page.
#define MAX_SERVERS_WITH_BUCKETS 1000

static void write_histogram(struct exposition *out, const struct server *server,
                            struct histogram_totals totals, bool has_buckets)
{
    uint64_t count = 0;
    for (size_t i = 0; i < HISTOGRAM_BUCKET_COUNT; i++)
        count += totals.buckets[i];
    if (count == 0 && !has_buckets)
        return;
    uint64_t so_far = 0;
    for (size_t i = 0; i < HISTOGRAM_BUCKET_COUNT; i++) {
        so_far += totals.buckets[i];
        if (has_buckets || i == HISTOGRAM_BUCKET_COUNT - 1)
            expose_sample(out, "_bucket",
                          LABELS(SERVER_LABELS(server), "le", histogram_bound_text(i)), "%" PRIu64,
                          so_far);
    }
    expose_sample(out, "_sum", LABELS(SERVER_LABELS(server)), "%.6f",
                  (double)totals.microseconds / 1e6);
    expose_sample(out, "_count", LABELS(SERVER_LABELS(server)), "%" PRIu64, count);
}

static void write_server_times(struct exposition *out, const struct proxy *proxy, const char *name,
                               const char *help,
                               struct histogram_totals (*totals_of)(const struct server *))
{
    const struct list *upstreams = &proxy->upstreams.upstreams.entries;
    size_t server_count = 0;
    list_for_each (const struct upstream, upstream, upstreams, entry.node)
        server_count += upstream_server_set(upstream)->member_count;
    expose_family(out, name, "histogram", help);
    list_for_each (const struct upstream, upstream, upstreams, entry.node) {
        const struct server_set *set = upstream_server_set(upstream);
        for (size_t at = 0; at < set->member_count; at++)
            write_histogram(out, set->members[at], totals_of(set->members[at]),
                            server_count <= MAX_SERVERS_WITH_BUCKETS);
    }
}

static void write_servers(struct exposition *out, const struct proxy *proxy)
{
    for (size_t i = 0; i < ARRAY_LENGTH(server_families); i++) {
        expose_family(out, server_families[i].name, server_families[i].type,
                      server_families[i].help);
        list_for_each (const struct upstream, upstream, &proxy->upstreams.upstreams.entries,
                       entry.node)
            for (size_t at = 0; at < upstream_server_set(upstream)->member_count; at++)
                server_families[i].write(out, upstream_server_set(upstream)->members[at]);
    }
    write_server_times(out, proxy, "spliced_server_response_duration_seconds",
                       "Time from a client's last byte to the server's next one.",
                       server_response_times);
    write_server_times(out, proxy, "spliced_server_connect_duration_seconds",
                       "Time that a successful attempt to connect took.", server_connect_times);
    expose_family(out, "spliced_upstream_active_servers", "gauge",
                  "Servers that take new connections.");
    list_for_each (const struct upstream, upstream, &proxy->upstreams.upstreams.entries, entry.node)
        expose_count(out, LABELS("upstream", upstream->entry.key),
                     upstream_server_set(upstream)->active_count);
    expose_family(out, "spliced_upstream_queued", "gauge", "Clients that wait for a server.");
    list_for_each (const struct upstream, upstream, &proxy->upstreams.upstreams.entries, entry.node)
        expose_count(out, LABELS("upstream", upstream->entry.key), upstream->waiting_count);
    expose_family(out, "spliced_checks_total", "counter", "Health checks that have run.");
    expose_count(out, LABELS("result", "success"), proxy->upstreams.checker.passed);
    expose_count(out, LABELS("result", "failure"), proxy->upstreams.checker.failed);
}

static void write_shortages(struct exposition *out, const uint64_t counts[SHORTAGE_COUNT])
{
    for (enum pipe_shortage shortage = 0; shortage < SHORTAGE_COUNT; shortage++)
        expose_count(out, LABELS("reason", pipe_shortage_word(shortage)), counts[shortage]);
}

static void write_relay(struct exposition *out, const struct proxy *proxy)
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
    expose_one(out, "spliced_connections_limit", "gauge", "The most connections that may be open.",
               proxy->max_connections);
    expose_one(out, "spliced_accept_pauses_total", "counter",
               "Times that clients had to wait, at the connection or descriptor limit.",
               totals.accept_pauses);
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

static void write_daemon(struct exposition *out, const struct daemon *daemon)
{
    const struct proxy *proxy = &daemon->proxy;
    expose_family(out, "spliced_build_info", "gauge", "The version that runs.");
    expose_count(out, LABELS("version", SPLICED_VERSION), 1);
    expose_one(out, "spliced_workers", "gauge", "Worker threads.", proxy->worker_count);
    expose_one(out, "spliced_draining", "gauge", "1 while shutting down.", proxy->is_draining);
    expose_family(out, "spliced_reloads_total", "counter", "Reloads of the conf.");
    expose_count(out, LABELS("result", "success"), daemon->reloads.successes);
    expose_count(out, LABELS("result", "failure"), daemon->reloads.failures);
    expose_one(out, "spliced_last_reload_successful", "gauge",
               "0 while the conf on disk is one that a reload refused.",
               daemon->reloads.last_error.length == 0);
    expose_family(out, "spliced_upgrades_total", "counter", "Upgrades of the program.");
    expose_count(out, LABELS("result", "success"), daemon->upgrades.successes);
    expose_count(out, LABELS("result", "failure"), daemon->upgrades.failures);
    expose_one(out, "spliced_finishers", "gauge",
               "Children that run an earlier program, for connections that could not move.",
               list_length(&daemon->finishers));
    expose_family(out, "spliced_log_dropped_lines_total", "counter",
                  "Lines lost because the log's reader or disk did not take them.");
    expose_count(out, LABELS("log", "error"), log_dropped_lines());
    expose_count(out, LABELS("log", "access"), access_log_dropped_lines(&proxy->access_log));
}

static void write_process(struct exposition *out, const struct daemon *daemon)
{
    expose_family(out, "process_start_time_seconds", "gauge", "Start, in seconds since 1970.");
    expose_sample(out, "", NULL, "%.3f", to_seconds(daemon->started_at_wall));
    expose_family(out, "process_cpu_seconds_total", "counter", "CPU time of all threads.");
    expose_sample(out, "", NULL, "%.6f", to_seconds(clock_read(CLOCK_PROCESS_CPUTIME_ID)));
    char sizes[128]; // in pages: the total size, then the resident size
    if (file_read_start("/proc/self/statm", sizes, sizeof(sizes)) <= 0)
        return;
    char *resident;
    strtoull(sizes, &resident, 10);
    expose_one(out, "process_resident_memory_bytes", "gauge", "Resident memory.",
               (uint64_t)strtoull(resident, NULL, 10) * (uint64_t)getpagesize());
}

void metrics_write(struct daemon *daemon, struct text *out)
{
    struct exposition exposition = {.out = out};
    connection_scan_count_kernel_bytes(&daemon->proxy);
    write_daemon(&exposition, daemon);
    write_listeners(&exposition, &daemon->proxy);
    write_servers(&exposition, &daemon->proxy);
    write_relay(&exposition, &daemon->proxy);
    write_mirrors(&exposition, &daemon->proxy);
    write_shadows(&exposition, &daemon->proxy);
    tls_expose_expiry(&exposition, &daemon->proxy.plan->loaded_conf->certificates);
    write_process(&exposition, daemon);
}
