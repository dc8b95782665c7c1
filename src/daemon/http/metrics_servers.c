// The state, traffic and checks of each server and upstream.
#include <inttypes.h>

#include "daemon/http/metrics_parts.h"

#define SERVER_LABELS(server)                                                                      \
    "upstream", (server)->upstream->entry.key, "server", (server)->name, "address",                \
        (server)->is_repeat ? (server)->entry.key : (server)->address_text

// An upstream that has left the conf stays for its open connections. Its servers are no longer
// checked, so their last state would raise alerts that nothing could clear.
static void write_server_state(struct exposition *out, const struct server *server)
{
    if (server->is_retired)
        return;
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

// The writers below leave out what does not apply to a server, since there may be thousands.

static void write_server_limit(struct exposition *out, const struct server *server)
{
    if (server->max_connections)
        expose_count(out, LABELS(SERVER_LABELS(server)), server->max_connections);
}

static void write_server_checks(struct exposition *out, const struct server *server)
{
    if (!server->monitor)
        return;
    const struct check_counts *counts = &server->check_counts;
    expose_count(out, LABELS(SERVER_LABELS(server), "result", "success"), counts->passed);
    expose_count(out, LABELS(SERVER_LABELS(server), "result", "failure"), counts->failed);
    if (counts->other_role)
        expose_count(out, LABELS(SERVER_LABELS(server), "result", "other-role"),
                     counts->other_role);
    if (counts->inconclusive)
        expose_count(out, LABELS(SERVER_LABELS(server), "result", "inconclusive"),
                     counts->inconclusive);
}

static void write_server_check_duration(struct exposition *out, const struct server *server)
{
    if (server->monitor && server->check_duration)
        expose_sample(out, "", LABELS(SERVER_LABELS(server)), "%.6f",
                      to_seconds(server->check_duration));
}

static void write_server_other_role(struct exposition *out, const struct server *server)
{
    if (server->has_other_role)
        expose_count(out, LABELS(SERVER_LABELS(server)), 1);
}

static void write_server_since(struct exposition *out, const struct server *server)
{
    expose_sample(out, "", LABELS(SERVER_LABELS(server)), "%.3f",
                  to_seconds(server->state_since_wall));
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
    {"spliced_server_connections_limit", "gauge", "The server's max-connections.",
     write_server_limit},
    {"spliced_server_checks_total", "counter", "Health checks of the server.", write_server_checks},
    {"spliced_server_check_duration_seconds", "gauge",
     "Time that the last run of the server's slowest check took.", write_server_check_duration},
    {"spliced_server_other_role", "gauge", "1 if the server is down only because of its role.",
     write_server_other_role},
    {"spliced_server_state_since_timestamp_seconds", "gauge",
     "When the server entered its state, in seconds since 1970.", write_server_since},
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

void metrics_write_servers(struct exposition *out, const struct proxy *proxy)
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
        if (upstream->conf)
            expose_count(out, LABELS("upstream", upstream->entry.key),
                         upstream_server_set(upstream)->active_count);
    expose_family(out, "spliced_upstream_queued", "gauge", "Clients that wait for a server.");
    list_for_each (const struct upstream, upstream, &proxy->upstreams.upstreams.entries, entry.node)
        expose_count(out, LABELS("upstream", upstream->entry.key), upstream->waiting_count);
    expose_family(out, "spliced_checks_total", "counter", "Health checks that have run.");
    expose_count(out, LABELS("result", "success"), proxy->upstreams.checker.passed);
    expose_count(out, LABELS("result", "failure"), proxy->upstreams.checker.failed);
}
