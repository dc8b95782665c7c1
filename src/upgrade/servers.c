// DNS answers, upstreams and servers come back as they stood, and the conf then meets them as it
// would in a reload.
#include <errno.h>
#include <stdio.h>

#include "spliced/base/timer.h"
#include "spliced/upgrade/restore.h"
#include "spliced/upstream/health.h"

struct saved_lookup {
    const char *name;
    bool is_service, is_settled, is_failing;
};

static void carry_host(struct carrier *carrier, const char *key, const char **name)
{
    carry_name(carrier, key, name);
    if (strchr(*name, ':'))
        carrier_refuse(carrier, key);
}

static void carry_lookup(struct carrier *carrier, struct saved_lookup *saved)
{
    carry_host(carrier, "name", &saved->name);
    saved->is_service = carry_flag(carrier, "srv", saved->is_service);
    saved->is_settled = carry_flag(carrier, "settled", saved->is_settled);
    saved->is_failing = carry_flag(carrier, "failing", saved->is_failing);
}

static void carry_service_record(struct carrier *carrier, const char **target,
                                 struct service_record *record)
{
    carry_host(carrier, "target", target);
    record->port = (uint16_t)carry_number(carrier, "port", record->port, UINT16_MAX);
    record->priority = (uint16_t)carry_number(carrier, "priority", record->priority, UINT16_MAX);
    record->weight = (uint16_t)carry_number(carrier, "weight", record->weight, UINT16_MAX);
}

static void save_lookup(struct carrier *carrier, const struct lookup *lookup)
{
    carrier_begin(carrier, "lookup");
    carry_lookup(carrier, &(struct saved_lookup){lookup_name(lookup), lookup->is_service,
                                                 lookup->is_settled, lookup->is_failing});
    carrier_end(carrier);
    for (size_t i = 0; i < lookup->address_count; i++) {
        carrier_begin(carrier, "answer");
        carry_endpoint(carrier, "address", &lookup->addresses[i]);
        carrier_end(carrier);
    }
    for (size_t i = 0; i < lookup->record_count; i++) {
        const char *target = lookup_name(lookup->records[i].target);
        carrier_begin(carrier, "srv");
        carry_service_record(carrier, &target, &lookup->records[i]);
        carrier_end(carrier);
    }
}

int load_lookup(struct restore *restore, struct carrier *carrier)
{
    struct saved_lookup saved = {0};
    carry_lookup(carrier, &saved);
    if (carrier->bad_key)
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

int load_answer(struct restore *restore, struct carrier *carrier)
{
    struct lookup *lookup = restore->lookup;
    struct endpoint address = {0};
    carry_endpoint(carrier, "address", &address);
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

int load_service_record(struct restore *restore, struct carrier *carrier)
{
    struct lookup *lookup = restore->lookup;
    const char *target = NULL;
    struct service_record record = {0};
    carry_service_record(carrier, &target, &record);
    if (carrier->bad_key || !lookup || !lookup->is_service)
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

static void carry_upstream(struct carrier *carrier, struct upstream *upstream)
{
    carry_unsigned(carrier, "best_rank", &upstream->best_rank);
    upstream->is_serving = carry_flag(carrier, "serving", upstream->is_serving);
    upstream->is_out = carry_flag(carrier, "out", upstream->is_out);
    carry_count(carrier, "turn", &upstream->balancer.clock);
}

int load_upstream(struct restore *restore, struct carrier *carrier)
{
    struct upstream_set *set = &restore->proxy->upstreams;
    const char *name = NULL;
    carry_name(carrier, "name", &name);
    size_t members = (size_t)carry_number(carrier, "members", 0, restore->state->record_count);
    if (carrier->bad_key || upstream_set_find(set, name))
        return -EINVAL;
    struct upstream *upstream = upstream_new(set);
    if (!upstream || registry_add(&set->upstreams, &upstream->entry, name) < 0)
        return -ENOMEM;
    struct lineup *lineup = lineup_new(members, 0);
    if (!lineup)
        return -ENOMEM;
    lineup_free(upstream->balancer.lineup);
    upstream->balancer.lineup = lineup;
    restore->upstream = upstream;
    restore->seats = members;
    carry_upstream(carrier, upstream);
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

static const char *order_word(unsigned order)
{
    return (const char *const[]){"none", "draining", "disabled"}[order];
}

static void carry_server(struct carrier *carrier, struct server *server, struct saved_server *saved)
{
    static const enum server_state orders[] = {SERVER_UP, SERVER_DRAINING, SERVER_DISABLED};
    carry_name(carrier, "name", &saved->name);
    carry_string(carrier, "tls_name", &saved->tls_name);
    server->is_member = carry_flag(carrier, "member", server->is_member);
    saved->is_pinned = carry_flag(carrier, "pinned", saved->is_pinned);
    server->health = (enum server_state)carry_word(carrier, "health", server->health, state_word,
                                                   SERVER_DOWN + 1, SERVER_UNCHECKED);
    carry_string(carrier, "reason", &saved->reason);
    carry_string(carrier, "checks", &server->checks_memory);
    server->is_eviction_waived =
        carry_flag(carrier, "kept_connections", server->is_eviction_waived);
    carry_time(carrier, "sidelined_for", &saved->sidelined_for);
    unsigned order = server->order == SERVER_DISABLED ? 2 : server->order == SERVER_DRAINING;
    server->order = orders[carry_word(carrier, "order", order, order_word, 3, 2)];
    server->has_weight_order = carry_flag(carrier, "has_weight_order", server->has_weight_order);
    server->ordered_weight =
        (unsigned)carry_number(carrier, "ordered_weight", server->ordered_weight, MOST_WEIGHT);
    carry_unsigned(carrier, "conf_weight", &server->conf_weight);
    carry_unsigned(carrier, "rank", &server->rank);
    server->is_chosen = carry_flag(carrier, "chosen", server->is_chosen);
    carry_count(carrier, "turn", &server->turn);
    server->failures_in_a_row =
        (unsigned)carry_number(carrier, "failures_in_a_row", server->failures_in_a_row, UINT32_MAX);
    carry_count(carrier, "health_changes", &server->health_changes);
    server->connected = carry_number(carrier, "connected", server->connected, UINT64_MAX);
    server->connect_failures =
        carry_number(carrier, "connect_failures", server->connect_failures, UINT64_MAX);
    carry_count(carrier, "client_bytes", &saved->bytes[SIDE_CLIENT]);
    carry_count(carrier, "server_bytes", &saved->bytes[SIDE_SERVER]);
    carrier->group = "reuse";
    nanoseconds busy_until = server->source_ports.busy_until;
    carry_time(carrier, "until", &busy_until);
    server->source_ports.busy_until = busy_until;
    carry_endpoint(carrier, "address", &server->source_ports.local);
    carry_string(carrier, "ports", &saved->reusable_ports);
    carrier->group = NULL;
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
    server->weight = server->has_weight_order ? server->ordered_weight : server->conf_weight;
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
    struct lineup *lineup = server->upstream->balancer.lineup;
    lineup->members[lineup->member_count++] = server;
    server->entry.wanted++;
    return 0;
}

int load_server(struct restore *restore, struct carrier *carrier)
{
    struct upstream *upstream = restore->upstream;
    const char *key = NULL;
    struct address address;
    carry_name(carrier, "key", &key);
    carry_address(carrier, "address", &address);
    if (carrier->bad_key || !upstream || registry_find(&upstream->servers, key))
        return -EINVAL;
    struct server *server = server_new(upstream, &address);
    if (!server || registry_add(&upstream->servers, &server->entry, key) < 0)
        return -ENOMEM;
    struct saved_server saved = {0};
    carry_server(carrier, server, &saved);
    return settle_server(restore, server, &saved);
}

static void save_server(struct carrier *carrier, struct ev_loop *loop, struct server *server)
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
    carrier->out->failed |= memory.failed;
    AUTO_TEXT struct text ports = {0};
    source_ports_save(&server->source_ports, &ports);
    saved.reusable_ports = ports.failed ? NULL : ports.data;
    carrier_begin(carrier, "server");
    carry_name(carrier, "key", &key);
    carry_address(carrier, "address", &server->address);
    carry_server(carrier, server, &saved);
    carrier_end(carrier);
    if (server->monitor)
        server->checks_memory = NULL;
}

void save_servers(struct proxy *proxy, struct carrier *carrier)
{
    list_for_each (struct lookup, lookup, resolver_lookups(proxy->upstreams.resolver), entry.node)
        save_lookup(carrier, lookup);
    list_for_each (struct upstream, upstream, &proxy->upstreams.upstreams.entries, entry.node) {
        const char *name = upstream->entry.key;
        carrier_begin(carrier, "upstream");
        carry_name(carrier, "name", &name);
        carry_number(carrier, "members", upstream_lineup(upstream)->member_count, SIZE_MAX);
        carry_upstream(carrier, upstream);
        carrier_end(carrier);
        list_for_each (struct server, server, &upstream->servers.entries, entry.node)
            save_server(carrier, proxy->loop, server);
    }
}

void servers_forget_memory(struct proxy *proxy)
{
    list_for_each (struct upstream, upstream, &proxy->upstreams.upstreams.entries, entry.node)
        list_for_each (struct server, server, &upstream->servers.entries, entry.node)
            server->checks_memory = NULL;
}
