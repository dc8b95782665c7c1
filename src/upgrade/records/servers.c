// DNS answers, upstreams and servers come back as they stood, and the conf then meets them as it
// would in a reload.
#include <errno.h>
#include <stdio.h>

#include "spliced/base/timer.h"
#include "spliced/upgrade/records/records.h"
#include "spliced/upstream/health/health.h"

struct saved_lookup {
    const char *name;
    bool is_service, is_settled, is_failing;
};

static void codec_host(struct state_codec *codec, const char *key, const char **name)
{
    codec_name(codec, key, name);
    if (strchr(*name, ':'))
        codec_refuse(codec, key);
}

static void codec_lookup(struct state_codec *codec, struct saved_lookup *saved)
{
    codec_host(codec, "name", &saved->name);
    saved->is_service = codec_flag(codec, "srv", saved->is_service);
    saved->is_settled = codec_flag(codec, "settled", saved->is_settled);
    saved->is_failing = codec_flag(codec, "failing", saved->is_failing);
}

static void codec_service_record(struct state_codec *codec, const char **target,
                                 struct service_record *record)
{
    codec_host(codec, "target", target);
    record->port = (uint16_t)codec_number(codec, "port", record->port, UINT16_MAX);
    record->priority = (uint16_t)codec_number(codec, "priority", record->priority, UINT16_MAX);
    record->weight = (uint16_t)codec_number(codec, "weight", record->weight, UINT16_MAX);
}

static void save_lookup(struct state_codec *codec, const struct lookup *lookup)
{
    codec_begin(codec, "lookup");
    codec_lookup(codec, &(struct saved_lookup){lookup_name(lookup), lookup->is_service,
                                               lookup->is_settled, lookup->is_failing});
    codec_end(codec);
    for (size_t i = 0; i < lookup->address_count; i++) {
        codec_begin(codec, "answer");
        codec_endpoint(codec, "address", &lookup->addresses[i]);
        codec_end(codec);
    }
    for (size_t i = 0; i < lookup->record_count; i++) {
        const char *target = lookup_name(lookup->records[i].target);
        codec_begin(codec, "srv");
        codec_service_record(codec, &target, &lookup->records[i]);
        codec_end(codec);
    }
}

int load_lookup(struct restore *restore, struct state_codec *codec)
{
    struct saved_lookup saved = {0};
    codec_lookup(codec, &saved);
    if (codec->bad_key)
        return 0;
    struct lookup *lookup = restore->lookup =
        resolver_want(restore->proxy->upstreams.resolver, saved.name, saved.is_service);
    if (!lookup)
        return -ENOMEM;
    lookup->is_settled = saved.is_settled;
    lookup->is_failing = saved.is_failing;
    // It stays if the conf wants it.
    resolver_unwant(lookup);
    return 0;
}

int load_answer(struct restore *restore, struct state_codec *codec)
{
    struct lookup *lookup = restore->lookup;
    struct endpoint address = {0};
    codec_endpoint(codec, "address", &address);
    if (!lookup || (address.family != AF_INET && address.family != AF_INET6))
        return -EINVAL;
    struct endpoint *addresses =
        array_with_room(lookup->addresses, lookup->address_count, sizeof(*addresses));
    if (!addresses)
        return -ENOMEM;
    lookup->addresses = addresses;
    addresses[lookup->address_count++] = address;
    return 0;
}

int load_service_record(struct restore *restore, struct state_codec *codec)
{
    struct lookup *lookup = restore->lookup;
    const char *target = NULL;
    struct service_record record = {0};
    codec_service_record(codec, &target, &record);
    if (codec->bad_key || !lookup || !lookup->is_service)
        return -EINVAL;
    struct service_record *records =
        array_with_room(lookup->records, lookup->record_count, sizeof(*records));
    if (records)
        lookup->records = records;
    record.target = records ? resolver_want(lookup->resolver, target, false) : NULL;
    if (!record.target)
        return -ENOMEM;
    records[lookup->record_count++] = record;
    return 0;
}

static void codec_upstream(struct state_codec *codec, struct upstream *upstream)
{
    codec_unsigned(codec, "best_rank", &upstream->best_rank);
    upstream->is_serving = codec_flag(codec, "serving", upstream->is_serving);
    upstream->is_out = codec_flag(codec, "out", upstream->is_out);
    codec_count(codec, "turn", &upstream->balancer.clock);
}

int load_upstream(struct restore *restore, struct state_codec *codec)
{
    struct upstream_set *set = &restore->proxy->upstreams;
    const char *name = NULL;
    codec_name(codec, "name", &name);
    size_t members = (size_t)codec_number(codec, "members", 0, restore->state->record_count);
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
    restore->upstream = upstream;
    restore->seats = members;
    codec_upstream(codec, upstream);
    return 0;
}

// What cannot be carried straight into a server.
struct saved_server {
    const char *name, *tls_name, *reason;
    bool is_pinned;
    nanoseconds sidelined_for;
    uint64_t bytes[2];
    const char *reusable_ports;
};

static const char *state_word(unsigned state)
{
    return server_state_word((enum server_state)state);
}

static const char *order_word(unsigned admin_state)
{
    return (const char *const[]){"none", "draining", "disabled"}[admin_state];
}

static void codec_server(struct state_codec *codec, struct server *server,
                         struct saved_server *saved)
{
    static const enum server_state orders[] = {SERVER_UP, SERVER_DRAINING, SERVER_DISABLED};
    codec_name(codec, "name", &saved->name);
    codec_string(codec, "tls_name", &saved->tls_name);
    server->is_member = codec_flag(codec, "member", server->is_member);
    saved->is_pinned = codec_flag(codec, "pinned", saved->is_pinned);
    server->health = (enum server_state)codec_word(codec, "health", server->health, state_word,
                                                   SERVER_DOWN + 1, SERVER_UNCHECKED);
    codec_string(codec, "reason", &saved->reason);
    codec_string(codec, "checks", &server->checks_memory);
    server->is_eviction_waived = codec_flag(codec, "kept_connections", server->is_eviction_waived);
    codec_time(codec, "sidelined_for", &saved->sidelined_for);
    unsigned admin_state =
        server->admin_state == SERVER_DISABLED ? 2 : server->admin_state == SERVER_DRAINING;
    server->admin_state = orders[codec_word(codec, "order", admin_state, order_word, 3, 2)];
    server->has_admin_weight = codec_flag(codec, "has_weight_order", server->has_admin_weight);
    server->admin_weight =
        (unsigned)codec_number(codec, "ordered_weight", server->admin_weight, MAX_WEIGHT);
    codec_unsigned(codec, "conf_weight", &server->conf_weight);
    codec_unsigned(codec, "rank", &server->rank);
    server->is_chosen = codec_flag(codec, "chosen", server->is_chosen);
    codec_count(codec, "turn", &server->turn);
    server->failures_in_a_row =
        (unsigned)codec_number(codec, "failures_in_a_row", server->failures_in_a_row, UINT32_MAX);
    codec_count(codec, "health_changes", &server->health_changes);
    server->connected = codec_number(codec, "connected", server->connected, UINT64_MAX);
    server->connect_failures =
        codec_number(codec, "connect_failures", server->connect_failures, UINT64_MAX);
    codec_count(codec, "client_bytes", &saved->bytes[SIDE_CLIENT]);
    codec_count(codec, "server_bytes", &saved->bytes[SIDE_SERVER]);
    codec->group = "reuse";
    nanoseconds busy_until = server->source_ports.busy_until;
    codec_time(codec, "until", &busy_until);
    server->source_ports.busy_until = busy_until;
    codec_endpoint(codec, "address", &server->source_ports.local);
    codec_string(codec, "ports", &saved->reusable_ports);
    codec->group = NULL;
}

static int settle_server(struct restore *restore, struct server *server,
                         const struct saved_server *saved)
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
    server_pin(server, saved->is_pinned);
    if (saved->reusable_ports)
        source_ports_restore(&server->source_ports, saved->reusable_ports);
    if (saved->sidelined_for)
        timer_restart(restore->proxy->loop, &server->sideline, saved->sidelined_for);
    for (enum side sender = SIDE_CLIENT; sender <= SIDE_SERVER; sender++)
        counter_add(&server->counts[0].bytes[sender], saved->bytes[sender]);
    if (!server->is_member)
        return 0;
    if (restore->seats == 0)
        return -EINVAL;
    restore->seats--;
    struct server_set *server_set = server->upstream->balancer.server_set;
    server_set->members[server_set->member_count++] = server;
    server->entry.wanted++;
    return 0;
}

int load_server(struct restore *restore, struct state_codec *codec)
{
    struct upstream *upstream = restore->upstream;
    const char *key = NULL;
    struct address address;
    codec_name(codec, "key", &key);
    codec_address(codec, "address", &address);
    if (codec->bad_key || !upstream || registry_find(&upstream->servers, key))
        return -EINVAL;
    struct server *server = server_new(upstream, &address);
    if (!server || registry_add(&upstream->servers, &server->entry, key) < 0)
        return -ENOMEM;
    struct saved_server saved = {0};
    codec_server(codec, server, &saved);
    return settle_server(restore, server, &saved);
}

static void save_server(struct state_codec *codec, struct ev_loop *loop, struct server *server)
{
    const char *key = server->entry.key;
    double sidelined = ev_is_active(&server->sideline)
                           ? MAX(ev_timer_remaining(loop, &server->sideline), 0.001)
                           : 0;
    struct saved_server saved = {
        .name = server->name,
        .tls_name = server->tls_name,
        .reason = server->reason,
        .is_pinned = server->is_pinned,
        .sidelined_for = (nanoseconds)(sidelined * (double)SECOND),
        .bytes = {server_bytes(server, SIDE_CLIENT), server_bytes(server, SIDE_SERVER)},
    };
    AUTO_TEXT struct text memory = {0};
    // Until the first conf, a server has no monitor, and keeps what the program before knew.
    if (server->monitor) {
        monitor_remember(server->monitor, &memory);
        server->checks_memory = memory.data;
    }
    codec->out->failed |= memory.failed;
    AUTO_TEXT struct text ports = {0};
    source_ports_save(&server->source_ports, &ports);
    saved.reusable_ports = ports.failed ? NULL : ports.data;
    codec_begin(codec, "server");
    codec_name(codec, "key", &key);
    codec_address(codec, "address", &server->address);
    codec_server(codec, server, &saved);
    codec_end(codec);
    if (server->monitor)
        server->checks_memory = NULL;
}

void save_servers(struct proxy *proxy, struct state_codec *codec)
{
    list_for_each (struct lookup, lookup, resolver_lookups(proxy->upstreams.resolver), entry.node)
        save_lookup(codec, lookup);
    list_for_each (struct upstream, upstream, &proxy->upstreams.upstreams.entries, entry.node) {
        const char *name = upstream->entry.key;
        codec_begin(codec, "upstream");
        codec_name(codec, "name", &name);
        codec_number(codec, "members", upstream_server_set(upstream)->member_count, SIZE_MAX);
        codec_upstream(codec, upstream);
        codec_end(codec);
        list_for_each (struct server, server, &upstream->servers.entries, entry.node)
            save_server(codec, proxy->loop, server);
    }
}

void servers_forget_memory(struct proxy *proxy)
{
    list_for_each (struct upstream, upstream, &proxy->upstreams.upstreams.entries, entry.node)
        list_for_each (struct server, server, &upstream->servers.entries, entry.node)
            server->checks_memory = NULL;
}
