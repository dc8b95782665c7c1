// A server set is built in two steps, so that a failure changes nothing. First a draft lists the
// members and allocates all that they need. Then the commit, which cannot fail, swaps the draft in
// under the upstream's lock.
//
// Existing servers are matched by address, so they keep their health, counts and admin state.
#include "spliced/upstream/server_source.h"

#include <errno.h>
#include <stdio.h>

#include "spliced/upstream/health/health.h"
#include "spliced/upstream/server_log.h"
#include "upstream/balance/maglev.h"
#include "upstream/dns/lookup.h"

// What the commit gives to one member of the draft.
struct draft_member {
    struct server_settings settings;
    struct monitor *monitor; // NULL if the server needs no new monitor
};

// A server set that is built but not yet in use.
struct draft {
    struct server_set *server_set;
    struct draft_member *members; // parallel to the server set's members
    struct map by_key;            // the same, by their servers' keys
    bool awaits_dns;
    uint64_t dns_change;
};

struct server_source {
    struct upstream *upstream;
    const struct upstream_conf *conf;
    const struct upstream_tls *tls;
    const struct loop_guard *guard;
    uint64_t dns_change; // the latest change that the live server set reflects
    struct draft draft;
    struct lookup *lookups[]; // by `server` line; NULL for a plain address
};

static void draft_free(struct draft *draft)
{
    for (size_t i = 0; draft->server_set && i < draft->server_set->member_count && draft->members;
         i++)
        monitor_free(draft->members[i].monitor);
    server_set_free(draft->server_set);
    free(draft->members);
    map_free(&draft->by_key);
    *draft = (struct draft){0};
}

// An address that is listed twice makes two servers. The second has the key "ADDRESS #2".
static struct server *find_or_add_server(struct server_source *source,
                                         const struct address *address,
                                         struct server_settings *settings)
{
    struct registry *servers = &source->upstream->servers;
    struct address_text text = address_shifted_text(address, settings->shift);
    char key[sizeof(text.text) + 16];
    snprintf(key, sizeof(key), "%s", text.text);
    for (unsigned repeat = 2;; repeat++) {
        const struct draft_member *member = map_get(&source->draft.by_key, key);
        if (!member)
            break;
        settings->is_repeat |= strcmp(member->settings.name, settings->name) == 0;
        snprintf(key, sizeof(key), "%s #%u", text.text, repeat);
    }
    struct registry_entry *entry = registry_find(servers, key);
    if (entry)
        return CONTAINER_OF(entry, struct server, entry);
    struct server *server = server_new(source->upstream, address, settings->shift);
    return server && registry_add(servers, &server->entry, key) == 0 ? server : NULL;
}

// `host` is the name that resolved to the server's address, or NULL.
static const char *keep_tls_name(const struct server_source *source, struct server *server,
                                 const char *host)
{
    const struct upstream_tls_conf *tls = source->conf->tls;
    struct endpoint endpoint = endpoint_of(&server->address);
    if (tls && tls->name)
        host = tls->name;
    if (!host && endpoint.family == AF_UNIX)
        host = "localhost";
    return server_keep_name(server, host ? host : endpoint_ip_text(&endpoint).text);
}

static int add_member(struct server_source *source, const struct address *address,
                      struct server_settings settings)
{
    struct draft *draft = &source->draft;
    struct server *server = find_or_add_server(source, address, &settings);
    struct draft_member *member = &draft->members[draft->server_set->member_count];
    if (!server || map_put(&draft->by_key, server->entry.key, member) < 0)
        return -ENOMEM;
    draft->server_set->members[draft->server_set->member_count++] = server;
    server->entry.wanted++;
    member->settings = settings;
    member->settings.name = server_keep_name(server, settings.name);
    member->settings.tls_name = source->tls ? keep_tls_name(source, server, settings.tls_name) : "";
    if (!member->settings.name || !member->settings.tls_name)
        return -ENOMEM;
    if (source->conf->check_count == 0 ||
        (server->monitor && monitor_matches(server->monitor, source->conf, settings.check_port)))
        return 0;
    member->monitor =
        monitor_new(&source->upstream->set->checker, server, source->conf, settings.check_port);
    return member->monitor ? 0 : -ENOMEM;
}

static int add_addresses(struct server_source *source, const struct lookup *lookup, uint16_t port,
                         enum server_family family, struct server_settings settings)
{
    settings.tls_name = lookup->entry.key;
    source->draft.awaits_dns |= !lookup->is_settled;
    int result = 0;
    for (size_t i = 0; i < lookup->address_count && result == 0; i++) {
        if (family == (lookup->addresses[i].family == AF_INET ? FAMILY_IPV6 : FAMILY_IPV4))
            continue;
        struct address address = endpoint_address(&lookup->addresses[i]);
        address_set_port(&address, port);
        if (source->guard->loops_back(source->guard, source->conf, &address, settings.shift))
            log_error("upstream %s: %s resolves to %s, where the listener would point at itself; "
                      "that address is not used",
                      source->conf->name, lookup->entry.key,
                      address_shifted_text(&address, settings.shift).text);
        else
            result = add_member(source, &address, settings);
    }
    return result;
}

static int add_line(struct server_source *source, const struct server_conf *line,
                    const struct lookup *lookup)
{
    struct server_settings settings = {.name = line->name,
                                       .weight = line->weight,
                                       .rank = line->is_backup ? BACKUP_RANK : 0,
                                       .max_connections = line->max_connections,
                                       .shift = line->address.shift,
                                       .check_port = line->check_port,
                                       .is_disabled = line->is_disabled};
    if (!lookup)
        return add_member(source, &line->address.address, settings);
    int result = add_addresses(source, lookup, line->address.port, line->family, settings);
    for (size_t i = 0; i < lookup->record_count && result == 0; i++) {
        const struct service_record *record = &lookup->records[i];
        char name[HOST_NAME_LONGEST + 16];
        snprintf(name, sizeof(name), "%s:%u", record->target->entry.key, record->port);
        struct server_settings target_settings = settings;
        target_settings.name = line->has_name ? line->name : name;
        target_settings.rank += record->priority;
        // In SRV, weight 0 means the smallest share, not none.
        target_settings.weight = line->weight ? MAX(record->weight, 1U) : 0;
        result = add_addresses(source, record->target, record->port, line->family, target_settings);
    }
    return result;
}

static size_t count_addresses(const struct lookup *lookup)
{
    size_t count = lookup ? lookup->address_count : 1;
    for (size_t i = 0; lookup && i < lookup->record_count; i++)
        count += lookup->records[i].target->address_count;
    return count;
}

static uint64_t last_dns_change(const struct server_source *source)
{
    uint64_t last = 0;
    for (size_t i = 0; i < source->conf->server_count; i++)
        if (source->lookups[i])
            last = MAX(last, lookup_last_change(source->lookups[i]));
    return last;
}

// A weight set by the operator lasts until the weight in the conf changes.
static bool keeps_admin_weight(const struct server *server, const struct draft_member *member)
{
    return server->has_admin_weight && server->conf_weight == member->settings.weight;
}

static unsigned weight_of(const struct server *server, const struct draft_member *member)
{
    return keeps_admin_weight(server, member) ? server->admin_weight : member->settings.weight;
}

static int build_hash_table(struct draft *draft, const struct server_set *live)
{
    struct server_set *server_set = draft->server_set;
    AUTO_FREE struct maglev_entry *entries = calloc(server_set->member_count + 1, sizeof(*entries));
    if (!entries)
        return -ENOMEM;
    size_t count = 0;
    for (size_t i = 0; i < MIN(server_set->member_count, MAGLEV_MAX_ENTRIES); i++) {
        const char *key = server_set->members[i]->entry.key;
        unsigned weight = weight_of(server_set->members[i], &draft->members[i]);
        if (weight == 0 || draft->members[i].settings.rank >= BACKUP_RANK)
            continue;
        entries[count++] = (struct maglev_entry){key, weight, (uint16_t)i};
        server_set->maglev_signature =
            hash_bytes(key, strlen(key), server_set->maglev_signature + (i << 16) + weight);
    }
    if (count < 2)
        return 0;
    if (live->maglev && live->maglev_signature == server_set->maglev_signature) {
        server_set->maglev = malloc(MAGLEV_SLOTS * sizeof(uint16_t));
        if (server_set->maglev)
            memcpy(server_set->maglev, live->maglev, MAGLEV_SLOTS * sizeof(uint16_t));
    } else {
        server_set->maglev = maglev_build(entries, count);
    }
    return server_set->maglev ? 0 : -ENOMEM;
}

static int build_draft(struct server_source *source)
{
    const struct upstream_conf *conf = source->conf;
    struct draft *draft = &source->draft;
    size_t max = 0;
    for (size_t i = 0; i < conf->server_count; i++)
        max += count_addresses(source->lookups[i]);
    draft->dns_change = last_dns_change(source);
    draft->members = calloc(max + 1, sizeof(*draft->members));
    draft->server_set = server_set_new(max, conf->source_count);
    if (!draft->members || !draft->server_set)
        return -ENOMEM;
    draft->server_set->balance = conf->balance;
    if (conf->backups) {
        draft->server_set->backups_use = conf->backups->use;
        draft->server_set->backups_when = conf->backups->when;
    }
    // In these modes a retry must not reach a backup. It would be a second writer, or would stay
    // there because no server comes up to trigger `on-up`.
    draft->server_set->keeps_rank =
        conf->balance == BALANCE_SINGLE || conf->on_up == ON_UP_CLOSE_BACKUPS;
    for (size_t i = 0; i < conf->source_count; i++)
        draft->server_set->sources[i] = conf->sources[i];
    int result = 0;
    for (size_t i = 0; i < conf->server_count && result == 0; i++)
        result = add_line(source, &conf->servers[i], source->lookups[i]);
    if (result == 0 && conf->balance >= BALANCE_HASH_CLIENT)
        result = build_hash_table(draft, upstream_server_set(source->upstream));
    return result;
}

static void stop_checking(struct server *server)
{
    monitor_free(server->monitor);
    server->monitor = NULL;
}

static void apply_checks(const struct server_source *source, struct server *server,
                         struct draft_member *member)
{
    bool was_checked = server->monitor != NULL;
    if (member->monitor) {
        monitor_install(member->monitor);
        member->monitor = NULL;
    } else if (source->conf->check_count > 0) {
        monitor_follow(server->monitor, source->conf);
    } else if (was_checked) {
        stop_checking(server);
        health_set(server, SERVER_UP, "its checks were removed");
    } else if (!ev_is_active(&server->sideline_timer)) {
        if (server->health != SERVER_UP)
            server->reason[0] = '\0';
        if (server->admin_state == SERVER_UP && server->health != SERVER_UP)
            server_mark_state_change(server);
        server->health = SERVER_UP;
    }
}

static bool overrides_disabled(const struct server *server)
{
    return server->is_disabled_in_conf && server->admin_state != SERVER_DISABLED;
}

// Whether the operator has enabled another address of this server's name, present or past.
static bool is_name_enabled(const struct server *server)
{
    bool is_enabled = false;
    list_for_each (struct server, other, &server->upstream->servers.entries, entry.node) {
        if (!(other->is_member || other->is_pinned) || !overrides_disabled(other) ||
            strcmp(other->name, server->name) != 0)
            continue;
        is_enabled = true;
        // The new address remembers it from now on, so past addresses need not pile up.
        if (other->admin_state == SERVER_UP && !other->has_admin_weight)
            server_pin(other, false);
    }
    return is_enabled;
}

static void apply_member(const struct server_source *source, struct server *server,
                         struct draft_member *member, bool is_reload)
{
    const struct server_settings *settings = &member->settings;
    server->name = settings->name;
    if (source->tls)
        server->tls_name = settings->tls_name;
    bool was_weightless = server->is_member && server->weight == 0;
    server->weight = weight_of(server, member);
    server->has_admin_weight = keeps_admin_weight(server, member);
    server->conf_weight = settings->weight;
    server->rank = settings->rank;
    server->max_connections = settings->max_connections;
    server->check_port = settings->check_port;
    server->is_repeat = settings->is_repeat;
    if (!server->is_member && !server->is_pinned)
        server_mark_state_change(server);
    if (!server->is_member)
        server->warmth = SERVER_COLD;
    // `disabled` acts only when it is added or removed, so neither a reload nor a new address
    // undoes `enable`.
    if (settings->is_disabled && !server->is_disabled_in_conf &&
        (is_reload || !is_name_enabled(server)))
        health_set_admin_state(server, SERVER_DISABLED, "the conf says so");
    apply_checks(source, server, member);
    if (!settings->is_disabled && server->is_disabled_in_conf &&
        server->admin_state == SERVER_DISABLED)
        health_set_admin_state(server, SERVER_UP, "the conf no longer disables it");
    server->is_disabled_in_conf = settings->is_disabled;
    if (was_weightless && server->weight > 0)
        health_reset(server);
    server->is_member = true;
    server->is_retired = false;
    server_pin(server, false);
}

// A removed server that returns must act like a new one, even if a connection kept it in memory.
// The exception is a removal by DNS: a flapping answer must not undo the operator's changes, so
// such a server is pinned.
static void remove_member(struct server *server, bool is_reload)
{
    stop_checking(server);
    ev_timer_stop(server->upstream->set->mailbox->loop, &server->sideline_timer);
    if (is_reload) {
        server->admin_state = SERVER_UP;
        server->has_admin_weight = server->is_disabled_in_conf = false;
    }
    enum server_state conf_state = server->is_disabled_in_conf ? SERVER_DISABLED : SERVER_UP;
    server_pin(server, server->admin_state != conf_state || server->has_admin_weight);
    server->evictions += server->is_chosen;
    server->is_member = server->is_active = server->is_chosen = server->is_usable = false;
    server->heap_index = 0;
    server->withheld_percent = 0;
}

static void commit(struct server_source *source, bool is_reload)
{
    enum log_level level = is_reload ? LOG_LEVEL_DEBUG : LOG_LEVEL_INFO;
    struct upstream *upstream = source->upstream;
    const struct upstream_conf *conf = source->conf;
    struct draft *draft = &source->draft;
    upstream->source = source;
    upstream->conf = conf;
    upstream->tls = source->tls;
    upstream->awaits_dns = draft->awaits_dns;
    source->dns_change = draft->dns_change;

    health_apply_now(upstream->set);
    upstream_begin_change(upstream);
    struct server_set *old = upstream->balancer.server_set;
    for (size_t i = 0; i < old->member_count; i++) {
        struct server *server = old->members[i];
        if (map_get(&draft->by_key, server->entry.key))
            continue;
        log_event(level, LOG_EVENT("server_removed", SERVER_LOG_FIELDS(server)),
                  "upstream %s: %s no longer has %s", conf->name, server->name,
                  server->address_text);
        remove_member(server, is_reload);
    }
    for (size_t i = 0; i < draft->server_set->member_count; i++) {
        struct server *server = draft->server_set->members[i];
        if (!server->is_member)
            log_event(level,
                      LOG_EVENT("server_added", LOG_TEXT("upstream", conf->name),
                                LOG_TEXT("server", draft->members[i].settings.name),
                                LOG_TEXT("address", server->address_text)),
                      "upstream %s: %s has %s", conf->name, draft->members[i].settings.name,
                      server->address_text);
        server->position = i;
        apply_member(source, server, &draft->members[i], is_reload);
    }
    upstream->balancer.server_set = draft->server_set;
    upstream->rules = (struct dial_rules){
        .connect_timeout = conf->connect_timeout,
        .retries = conf->retries,
        .send_proxy = conf->send_proxy,
        .proxy_tlvs = conf->proxy_tlvs,
        .starttls = conf->starttls,
        .sends_proxy_once = conf->sends_proxy_once,
        .version = upstream->rules.version + 1,
        .is_transparent = upstream_is_transparent(conf),
        .has_alternatives = draft->server_set->member_count > 1,
    };
    upstream->queue_timeout = conf->queue_timeout;
    tls_client_drop(upstream->traffic_tls);
    upstream->traffic_tls = tls_client_hold(source->tls ? source->tls->traffic : NULL);
    health_end_change(upstream, !is_reload);

    server_set_free(old);
    draft->server_set = NULL;
    draft_free(draft);
}

void server_source_commit(struct server_source *source)
{
    commit(source, true);
}

int server_source_renew(struct server_source *source)
{
    int result = build_draft(source);
    if (result == 0)
        commit(source, false);
    draft_free(&source->draft);
    return result;
}

bool server_source_lags_dns(const struct server_source *source)
{
    return last_dns_change(source) != source->dns_change;
}

static struct upstream *want_upstream(struct upstream_set *set, const char *name)
{
    struct upstream *upstream = upstream_set_find(set, name);
    if (!upstream) {
        upstream = upstream_new(set);
        if (!upstream || registry_add(&set->upstreams, &upstream->entry, name) < 0)
            return NULL;
    }
    upstream->entry.wanted++;
    return upstream;
}

struct server_source *server_source_prepare(struct upstream_set *set,
                                            const struct upstream_conf *conf,
                                            const struct upstream_tls *tls,
                                            const struct loop_guard *guard)
{
    struct server_source *source =
        calloc(1, sizeof(*source) + conf->server_count * sizeof(struct lookup *));
    if (!source)
        return NULL;
    source->conf = conf;
    source->tls = tls;
    source->guard = guard;
    source->upstream = want_upstream(set, conf->name);
    int result = source->upstream ? 0 : -ENOMEM;
    for (size_t i = 0; i < conf->server_count && result == 0; i++) {
        const struct address_spec *spec = &conf->servers[i].address;
        if (!address_spec_needs_dns(spec))
            continue;
        source->lookups[i] =
            resolver_want(set->resolver, spec->host, spec->kind == ADDRESS_SERVICE);
        if (!source->lookups[i])
            result = -ENOMEM;
        else
            lookup_count_user(source->lookups[i], conf->servers[i].family, 1);
    }
    if (result == 0 && build_draft(source) == 0)
        return source;
    server_source_free(source);
    return NULL;
}

struct upstream *server_source_upstream(const struct server_source *source)
{
    return source->upstream;
}

// For an upstream that has left the conf. Connections accepted earlier may still request its
// servers, which keep their last state.
static void retire(struct upstream *upstream)
{
    const struct server_set *server_set = upstream_server_set(upstream);
    for (size_t i = 0; i < server_set->member_count; i++) {
        stop_checking(server_set->members[i]);
        server_set->members[i]->is_retired = true;
    }
    upstream->source = NULL;
    upstream->conf = NULL;
    upstream->tls = NULL;
    upstream_begin_change(upstream);
    health_end_change(upstream, false);
}

void server_source_free(struct server_source *source)
{
    if (!source)
        return;
    draft_free(&source->draft);
    for (size_t i = 0; i < source->conf->server_count; i++) {
        if (source->lookups[i])
            lookup_count_user(source->lookups[i], source->conf->servers[i].family, -1);
        resolver_unwant(source->lookups[i]);
    }
    if (source->upstream) {
        if (source->upstream->source == source)
            retire(source->upstream);
        source->upstream->entry.wanted--;
    }
    free(source);
}
