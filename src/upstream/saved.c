#include "spliced/upstream/saved.h"

#include <errno.h>
#include <stdio.h>

#include "spliced/base/timer.h"

static void codec_upstream(struct state_codec *codec, struct upstream *upstream)
{
    codec_unsigned(codec, "best_rank", &upstream->best_rank);
    upstream->is_serving = codec_flag(codec, "serving", upstream->is_serving);
    upstream->is_out = codec_flag(codec, "out", upstream->is_out);
    upstream->has_started = !codec_flag(codec, "starting", !upstream->has_started);
    codec_count(codec, "turn", &upstream->balancer.virtual_time);
}

int upstream_load(struct upstream_set *set, struct state_codec *codec, size_t max_members,
                  struct upstream **loaded)
{
    const char *name = NULL;
    codec_name(codec, "name", &name);
    size_t members = (size_t)codec_number(codec, "members", 0, max_members);
    if (codec->bad_key || upstream_set_find(set, name))
        return -EINVAL;
    struct upstream *upstream = upstream_new(set);
    if (!upstream || registry_add(&set->upstreams, &upstream->entry, name) < 0)
        return -ENOMEM;
    struct server_set *server_set = server_set_new(members, 0);
    if (!server_set)
        return -ENOMEM;
    server_set_free(upstream->balancer.server_set);
    upstream->balancer.server_set = server_set;
    *loaded = upstream;
    codec_upstream(codec, upstream);
    return 0;
}

// The fields that need converting between a server and its record.
struct saved_server {
    const char *name, *tls_name, *reason;
    bool is_pinned;
    nanoseconds sidelined_for;
    uint64_t bytes[2];
    struct histogram_totals response_times, connect_times;
};

static const char *state_word(unsigned state)
{
    return server_state_word((enum server_state)state);
}

static const char *admin_state_word(unsigned admin_state)
{
    return (const char *const[]){"none", "draining", "disabled"}[admin_state];
}

static const char *warmth_word(unsigned warmth)
{
    return (const char *const[]){"warm", "cold", "slow-start", "full-share"}[warmth];
}

static void codec_histogram(struct state_codec *codec, const char *group,
                            struct histogram_totals *totals)
{
    static const char *const keys[HISTOGRAM_BUCKET_COUNT] = {
        "250us", "1ms", "5ms", "25ms", "100ms", "500ms", "2500ms", "10s", "more"};
    codec->group = group;
    for (size_t i = 0; i < HISTOGRAM_BUCKET_COUNT; i++)
        codec_count(codec, keys[i], &totals->buckets[i]);
    codec_count(codec, "microseconds", &totals->microseconds);
    codec->group = NULL;
}

static void codec_server(struct state_codec *codec, struct server *server,
                         struct saved_server *saved)
{
    static const enum server_state admin_states[] = {SERVER_UP, SERVER_DRAINING, SERVER_DISABLED};
    codec_name(codec, "name", &saved->name);
    codec_string(codec, "tls_name", &saved->tls_name);
    server->is_member = codec_flag(codec, "member", server->is_member);
    saved->is_pinned = codec_flag(codec, "pinned", saved->is_pinned);
    server->health = (enum server_state)codec_word(codec, "health", server->health, state_word,
                                                   SERVER_DOWN + 1, SERVER_UNCHECKED);
    codec_string(codec, "reason", &saved->reason);
    codec_time(codec, "state_since", &server->state_since);
    codec_time(codec, "state_since_wall", &server->state_since_wall);
    codec_string(codec, "checks", &server->saved_checks);
    server->keeps_connections = codec_flag(codec, "kept_connections", server->keeps_connections);
    server->has_other_role = codec_flag(codec, "other_role", server->has_other_role);
    codec_time(codec, "sidelined_for", &saved->sidelined_for);
    unsigned admin_state =
        server->admin_state == SERVER_DISABLED ? 2 : server->admin_state == SERVER_DRAINING;
    server->admin_state =
        admin_states[codec_word(codec, "order", admin_state, admin_state_word, 3, 2)];
    server->has_admin_weight = codec_flag(codec, "has_weight_order", server->has_admin_weight);
    server->admin_weight =
        (unsigned)codec_number(codec, "ordered_weight", server->admin_weight, MAX_WEIGHT);
    codec_unsigned(codec, "conf_weight", &server->conf_weight);
    server->is_disabled_in_conf = codec_flag(codec, "conf_disabled", server->is_disabled_in_conf);
    server->warmth = (enum server_warmth)codec_word(codec, "warmth", server->warmth, warmth_word,
                                                    SERVER_WARMTH_COUNT, SERVER_WARM);
    codec_time(codec, "usable_since", &server->usable_since);
    codec_unsigned(codec, "rank", &server->rank);
    server->is_chosen = codec_flag(codec, "chosen", server->is_chosen);
    codec_count(codec, "turn", &server->virtual_deadline);
    server->failures_in_a_row =
        (unsigned)codec_number(codec, "failures_in_a_row", server->failures_in_a_row, UINT32_MAX);
    codec_count(codec, "health_changes", &server->health_changes);
    codec_count(codec, "checks_passed", &server->check_counts.passed);
    codec_count(codec, "checks_failed", &server->check_counts.failed);
    codec_count(codec, "checks_other_role", &server->check_counts.other_role);
    codec_count(codec, "checks_inconclusive", &server->check_counts.inconclusive);
    codec_time(codec, "check_duration", &server->check_duration);
    server->connected = codec_number(codec, "connected", server->connected, UINT64_MAX);
    server->connect_failures =
        codec_number(codec, "connect_failures", server->connect_failures, UINT64_MAX);
    codec_count(codec, "client_bytes", &saved->bytes[SIDE_CLIENT]);
    codec_count(codec, "server_bytes", &saved->bytes[SIDE_SERVER]);
    codec_histogram(codec, "response_times", &saved->response_times);
    codec_histogram(codec, "connect_times", &saved->connect_times);
    source_ports_codec(codec, &server->source_ports);
}

static int restore_server(struct server *server, const struct saved_server *saved)
{
    const char *name = server_keep_name(server, saved->name);
    const char *tls_name =
        server_keep_name(server, saved->tls_name ? saved->tls_name : saved->name);
    if (!name || !tls_name)
        return -ENOMEM;
    server->name = name;
    server->tls_name = tls_name;
    server->weight = server->has_admin_weight ? server->admin_weight : server->conf_weight;
    snprintf(server->reason, sizeof(server->reason), "%s", saved->reason ? saved->reason : "");
    if (!server->state_since)
        server_mark_state_change(server);
    server_pin(server, saved->is_pinned);
    if (saved->sidelined_for)
        timer_restart(server->upstream->set->mailbox->loop, &server->sideline_timer,
                      saved->sidelined_for);
    for (enum side sender = SIDE_CLIENT; sender <= SIDE_SERVER; sender++)
        counter_add(&server->counts[0].bytes[sender], saved->bytes[sender]);
    COUNTERS_ADD(server->counts[0].response_times, saved->response_times);
    COUNTERS_ADD(server->connect_times, saved->connect_times);
    if (!server->is_member)
        return 0;
    struct server_set *server_set = server->upstream->balancer.server_set;
    if (server_set->member_count == server_set->max_members)
        return -EINVAL;
    server_set->members[server_set->member_count++] = server;
    server->entry.wanted++;
    return 0;
}

int server_load(struct upstream *upstream, struct state_codec *codec)
{
    const char *key = NULL;
    struct address address = {0};
    struct port_shift shift = {0};
    codec_name(codec, "key", &key);
    codec_shifted_address(codec, "address", &address, &shift);
    if (codec->bad_key || !upstream || registry_find(&upstream->servers, key))
        return -EINVAL;
    struct server *server = server_new(upstream, &address, shift);
    if (!server || registry_add(&upstream->servers, &server->entry, key) < 0)
        return -ENOMEM;
    struct saved_server saved = {0};
    codec_server(codec, server, &saved);
    return restore_server(server, &saved);
}

static void save_server(struct state_codec *codec, struct ev_loop *loop, struct server *server)
{
    const char *key = server->entry.key;
    double sidelined = ev_is_active(&server->sideline_timer)
                           ? MAX(ev_timer_remaining(loop, &server->sideline_timer), 0.001)
                           : 0;
    struct saved_server saved = {
        .name = server->name,
        .tls_name = server->tls_name,
        .reason = server->reason,
        .is_pinned = server->is_pinned,
        .sidelined_for = (nanoseconds)(sidelined * (double)SECOND),
        .bytes = {server_bytes(server, SIDE_CLIENT), server_bytes(server, SIDE_SERVER)},
        .response_times = server_response_times(server),
        .connect_times = server_connect_times(server),
    };
    AUTO_TEXT struct text checks = {0};
    // A loaded server has no monitor until a conf is committed. Its saved checks pass on unchanged.
    if (server->monitor) {
        monitor_save(server->monitor, &checks);
        server->saved_checks = checks.data;
    }
    codec->out->failed |= checks.failed;
    codec_begin(codec, "server");
    codec_name(codec, "key", &key);
    codec_shifted_address(codec, "address", &server->address, &server->shift);
    codec_server(codec, server, &saved);
    codec_end(codec);
    if (server->monitor)
        server->saved_checks = NULL;
}

void upstream_set_save(struct upstream_set *set, struct state_codec *codec)
{
    list_for_each (struct upstream, upstream, &set->upstreams.entries, entry.node) {
        const char *name = upstream->entry.key;
        codec_begin(codec, "upstream");
        codec_name(codec, "name", &name);
        codec_number(codec, "members", upstream_server_set(upstream)->member_count, SIZE_MAX);
        codec_upstream(codec, upstream);
        codec_end(codec);
        list_for_each (struct server, server, &upstream->servers.entries, entry.node)
            save_server(codec, set->mailbox->loop, server);
    }
}

void upstream_set_forget_saved_checks(struct upstream_set *set)
{
    list_for_each (struct upstream, upstream, &set->upstreams.entries, entry.node)
        list_for_each (struct server, server, &upstream->servers.entries, entry.node)
            server->saved_checks = NULL;
}
