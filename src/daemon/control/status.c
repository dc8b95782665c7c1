#include "daemon/control/status.h"

#include "daemon/control/tap.h"
#include "spliced/base/units.h"
#include "spliced/proxy/observe/connection_scan.h"
#include "spliced/proxy/observe/totals.h"
#include "spliced/proxy/plan.h"
#include "spliced/upgrade/finisher/parent.h"

static json_t *describe_paths(const uint64_t bytes[PATH_COUNT])
{
    json_t *out = json_object();
    for (enum byte_path path = 0; path < PATH_COUNT; path++)
        out = json_with(out, byte_path_word(path), json_count(bytes[path]));
    return out;
}

static json_t *describe_shortages(const uint64_t counts[SHORTAGE_COUNT])
{
    json_t *out = json_object();
    for (enum pipe_shortage shortage = 0; shortage < SHORTAGE_COUNT; shortage++)
        out = json_with(out, pipe_shortage_word(shortage), json_count(counts[shortage]));
    return out;
}

static json_t *describe_pipes(const struct proxy *proxy, const struct proxy_totals *totals)
{
    json_t *out = json_with(json_object(), "size", json_count(proxy->budget.pipe_size));
    out = json_with(out, "limit", json_count(proxy->budget.pipe_limit));
    out = json_with(out, "in_use", json_count(totals->pipes_in_use));
    out = json_with(out, "idle", json_count(totals->pipes_idle));
    out = json_with(out, "fallbacks", describe_shortages(totals->fallbacks));
    return json_with(out, "fallback_bytes", describe_shortages(totals->fallback_bytes));
}

// JSON null unless a conf has asked for the kernel relay.
static json_t *describe_kernel_relay(const struct kernel_relay *kernel, uint64_t refusals)
{
    const struct sockmap *map = kernel->map;
    if (!map && !kernel->failure.message[0])
        return json_null();
    const char *reason = map ? NULL : kernel->failure.message;
    if (map && sockmap_in_use(map) == sockmap_capacity(map))
        reason = "the map is full";
    json_t *out = json_with(json_object(), "available", json_boolean(map));
    out = json_with(out, "reason", json_text(reason));
    out = json_with(out, "connections", json_count(map ? sockmap_in_use(map) : 0));
    out = json_with(out, "capacity", json_count(map ? sockmap_capacity(map) : 0));
    return json_with(out, "refused", json_count(refusals));
}

static const char *relay_in_use(const struct proxy *proxy, const struct listen_conf *conf)
{
    bool falls_back = conf->relay.mode == RELAY_KERNEL && !proxy->kernel.map;
    return relay_mode_words[falls_back ? RELAY_AUTO : conf->relay.mode];
}

static json_t *describe_binds(const struct listen_conf *conf)
{
    json_t *out = json_array();
    for (size_t i = 0; conf && i < conf->bind_count; i++)
        out = json_appended(out, json_text(address_spec_text(&conf->binds[i].address).text));
    return out;
}

static json_t *with_datagrams(json_t *out, const struct listener_totals *totals)
{
    if (!totals->has_datagrams)
        return out;
    json_t *dropped = json_object();
    for (enum drop_reason reason = 0; reason < DROP_REASON_COUNT; reason++)
        dropped = json_with(dropped, drop_reason_word(reason),
                            json_count(totals->dropped_datagrams[reason]));
    out = json_with(out, "client_datagrams", json_count(totals->datagrams[SIDE_CLIENT]));
    out = json_with(out, "server_datagrams", json_count(totals->datagrams[SIDE_SERVER]));
    return json_with(out, "dropped_datagrams", dropped);
}

// `conf` is NULL for a listener that was removed from the conf but still has connections.
static json_t *describe_listener(const struct listener *listener, const struct listen_conf *conf)
{
    struct listener_totals totals = listener_totals(listener);
    uint64_t by_sender[2] = {0};
    uint64_t by_path[PATH_COUNT] = {0};
    for (size_t side = 0; side < 2; side++) {
        for (size_t path = 0; path < PATH_COUNT; path++) {
            by_sender[side] += totals.bytes[side][path];
            by_path[path] += totals.bytes[side][path];
        }
    }
    json_t *closed = json_object();
    for (enum close_reason reason = 0; reason < CLOSE_REASON_COUNT; reason++)
        closed = json_with(closed, close_reason_word(reason), json_count(totals.closed[reason]));

    json_t *out = json_with(json_object(), "name", json_text(listener->entry.key));
    out = json_with(out, "removed", json_boolean(!conf));
    out = json_with(out, "bind", describe_binds(conf));
    out = json_with(out, "to", json_text(conf ? conf->to.name : NULL));
    out = json_with(out, "fallback", json_text(conf ? conf->fallback.name : NULL));
    out = json_with(out, "relay", json_text(conf ? relay_in_use(listener->proxy, conf) : NULL));
    out = json_with(out, "connections", json_count(totals.open));
    out = json_with(out, "max_connections",
                    conf && conf->limit ? json_count(conf->limit->total) : json_null());
#define ADD_ROW(member, key, ...) out = json_with(out, key, json_count(totals.member));
    LISTENER_COUNTERS(ADD_ROW, SKIP_COUNTER)
#undef ADD_ROW
    out = json_with(out, "client_bytes", json_count(by_sender[SIDE_CLIENT]));
    out = json_with(out, "server_bytes", json_count(by_sender[SIDE_SERVER]));
    out = json_with(out, "bytes", describe_paths(by_path));
    out = with_datagrams(out, &totals);
    json_t *tls = json_object();
    for (size_t offload = 0; offload < 2; offload++)
        tls = json_with(tls, tls_encrypter_word(offload),
                        json_count(totals.tls_sessions[SIDE_CLIENT][offload] +
                                   totals.tls_sessions[SIDE_SERVER][offload]));
    out = json_with(out, "tls_sessions", tls);
    return json_with(out, "closed", closed);
}

static json_t *describe_listeners(const struct proxy *proxy)
{
    const struct plan *plan = proxy->plan;
    json_t *out = json_array();
    for (size_t i = 0; i < plan->conf->listener_count; i++)
        out = json_appended(out, describe_listener(plan->listener_settings[i]->listener,
                                                   &plan->conf->listeners[i]));
    list_for_each (const struct listener, listener, &proxy->listeners.entries, entry.node)
        if (listener->entry.wanted == 0)
            out = json_appended(out, describe_listener(listener, NULL));
    return out;
}

json_t *status_describe_server(const struct server *server)
{
    json_t *out = json_with(json_object(), "name", json_text(server->name));
    out = json_with(out, "address", json_text(server->address_text));
    out = json_with(out, "state", json_text(server_state_word(server_state(server))));
    out = json_with(out, "state_since", json_text(time_text(server->state_since_wall).text));
    out = json_with(out, "state_seconds", json_seconds(clock_now() - server->state_since));
    out = json_with(out, "health", json_text(server_state_word(server->health)));
    out = json_with(out, "reason", json_text(server->reason[0] ? server->reason : NULL));
    out = json_with(out, "other_role", json_boolean(server->has_other_role));
    out = json_with(out, "weight", json_count(server->weight));
    out = json_with(out, "slow_start_percent",
                    server->withheld_percent ? json_count(100 - server->withheld_percent)
                                             : json_null());
    out = json_with(out, "backup", json_boolean(server->rank >= BACKUP_RANK));
    out = json_with(out, "active", json_boolean(server->is_active));
    out = json_with(out, "max_connections",
                    server->max_connections ? json_count(server->max_connections) : json_null());
    out = json_with(out, "connections", json_count(server->connections));
    out = json_with(out, "connected", json_count(server->connected));
    out = json_with(out, "connect_failures", json_count(server->connect_failures));
    out = json_with(out, "client_bytes", json_count(server_bytes(server, SIDE_CLIENT)));
    return json_with(out, "server_bytes", json_count(server_bytes(server, SIDE_SERVER)));
}

static json_t *describe_upstream(const struct upstream *upstream)
{
    json_t *servers = json_array();
    const struct server_set *server_set = upstream_server_set(upstream);
    for (size_t i = 0; i < server_set->member_count; i++)
        servers = json_appended(servers, status_describe_server(server_set->members[i]));
    json_t *out = json_with(json_object(), "name", json_text(upstream->entry.key));
    out = json_with(out, "balance", json_text(balance_words(server_set->balance)));
    out = json_with(out, "queued", json_count(upstream->waiting_count));
    return json_with(out, "servers", servers);
}

static json_t *describe_upstreams(const struct plan *plan)
{
    json_t *out = json_array();
    for (size_t i = 0; i < plan->conf->upstream_count; i++)
        out =
            json_appended(out, describe_upstream(server_source_upstream(plan->server_sources[i])));
    return out;
}

static json_t *describe_mirrors(const struct proxy *proxy)
{
    json_t *out = json_array();
    list_for_each (const struct sink, sink, &proxy->sinks.sinks.entries, entry.node) {
        struct mirror_totals totals = mirror_sink_totals(sink->mirror);
        json_t *mirror = json_with(json_object(), "path", json_text(sink->entry.key));
        mirror = json_with(mirror, "bytes", json_count(totals.bytes));
        mirror = json_with(mirror, "dropped_bytes", json_count(totals.dropped_bytes));
        out = json_appended(out, mirror);
    }
    return out;
}

static json_t *describe_shadow(const struct shadow_stats *stats)
{
    struct shadow_totals totals = shadow_stats_totals(stats);
    json_t *ended = json_object();
    for (enum shadow_end end = 0; end < SHADOW_END_COUNT; end++)
        ended = json_with(ended, shadow_end_word(end), json_count(totals.ended[end]));
    json_t *out = json_with(json_object(), "listener", json_text(stats->listener));
    out = json_with(out, "target", json_text(stats->target));
    out = json_with(out, "connections", json_count(totals.open));
    out = json_with(out, "selected", json_count(totals.opened));
    out = json_with(out, "failed", json_count(totals.failed));
    out = json_with(out, "bytes", json_count(totals.bytes));
    out = json_with(out, "spliced_bytes", json_count(totals.teed_bytes));
    out = json_with(out, "dropped_bytes", json_count(totals.dropped_bytes));
    out = json_with(out, "buffered_bytes", json_count(stats->buffered));
    return json_with(out, "closed", ended);
}

static json_t *describe_shadows(const struct proxy *proxy)
{
    json_t *out = json_array();
    list_for_each (const struct shadow_stats, stats, &proxy->shadow_stats.entries, entry.node)
        out = json_appended(out, describe_shadow(stats));
    return out;
}

static json_t *describe_outcomes(const struct outcomes *outcomes)
{
    const struct text *error = &outcomes->last_error;
    json_t *out = json_with(json_object(), "succeeded", json_count(outcomes->successes));
    out = json_with(out, "failed", json_count(outcomes->failures));
    return json_with(out, "last_error", json_text(error->length ? error->data : NULL));
}

static json_t *describe_finishers(const struct list *finishers)
{
    json_t *out = json_array();
    list_for_each (const struct finisher, finisher, finishers, node) {
        json_t *one = json_with(json_object(), "pid", json_integer(finisher->pid));
        one = json_with(one, "version", json_text(finisher->version));
        one = json_with(one, "connections", json_count(finisher->remotes.count));
        one = json_with(one, "age_seconds", json_seconds(clock_now() - finisher->started_at));
        out = json_appended(out, one);
    }
    return out;
}

static json_t *describe_dropped_lines(const struct proxy *proxy)
{
    json_t *out = json_with(json_object(), "error", json_count(log_dropped_lines()));
    return json_with(out, "access", json_count(access_log_dropped_lines(&proxy->access_log)));
}

json_t *status_describe(struct daemon *daemon)
{
    const struct proxy *proxy = &daemon->proxy;
    connection_scan_count_kernel_bytes(&daemon->proxy);
    struct proxy_totals totals = proxy_totals(proxy);
    json_t *out = json_with(json_object(), "pid", json_integer(getpid()));
    out = json_with(out, "version", json_text(SPLICED_VERSION));
    out = json_with(out, "state", json_text(proxy->is_draining ? "draining" : "running"));
    out = json_with(out, "conf", json_text(daemon->options->conf_path));
    out = json_with(out, "uptime_seconds", json_seconds(clock_now() - daemon->started_at));
    out = json_with(out, "workers", json_count(proxy->worker_count));
    out = json_with(out, "connections", json_count(totals.open));
    out = json_with(out, "max_connections", json_count(proxy->max_connections));
    out = json_with(out, "bytes", describe_paths(totals.bytes));
    bool uses_tls = loaded_conf_has_tls(proxy->plan->loaded_conf);
    out = json_with(out, "tls",
                    json_text(uses_tls ? tls_encrypter_word(tls_kernel_is_able()) : NULL));
    out = json_with(out, "kernel_relay",
                    describe_kernel_relay(&proxy->kernel, totals.sockmap_refusals));
    out = json_with(out, "pipes", describe_pipes(proxy, &totals));
    out = json_with(out, "reloads", describe_outcomes(&daemon->reloads));
    out = json_with(out, "upgrades", describe_outcomes(&daemon->upgrades));
    out = json_with(out, "finishers", describe_finishers(&daemon->finishers));
    out = json_with(out, "dropped_log_lines", describe_dropped_lines(proxy));
    out = json_with(out, "listeners", describe_listeners(proxy));
    out = json_with(out, "upstreams", describe_upstreams(proxy->plan));
    out = json_with(out, "max_shadows", json_count(proxy->max_shadows));
    out = json_with(out, "shadows", describe_shadows(proxy));
    out = json_with(out, "taps", control_describe_taps(proxy));
    return json_with(out, "mirrors", describe_mirrors(proxy));
}
