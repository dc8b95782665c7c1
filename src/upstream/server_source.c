// Servers are found again by address, so health, counts and the operator's orders carry on.
#include "spliced/upstream/server_source.h"

#include <errno.h>
#include <stdio.h>

#include "spliced/upstream/health/health.h"
#include "upstream/balance/maglev.h"

// What a member of the next lineup gets at the commit.
struct seat {
    struct server_settings settings;
    struct monitor *monitor; // new, or NULL if the one it has will do
};

// A lineup that is listed, and not yet live.
struct draft {
    struct server_set *server_set;
    struct seat *seats;
    struct map seated; // its seats, by their servers' keys
    bool awaits_dns;
    uint64_t dns_change;
};

struct server_source {
    struct upstream *upstream;
    const struct upstream_conf *conf;
    const struct upstream_tls *tls;
    const struct loop_guard *guard;
    uint64_t dns_change; // the latest that the live lineup reflects
    struct draft draft;
    struct lookup *lookups[]; // by `server` line; NULL for a plain address
};

static void draft_free(struct draft *draft)
{
    for (size_t i = 0; draft->server_set && i < draft->server_set->member_count && draft->seats;
         i++)
        monitor_free(draft->seats[i].monitor);
    server_set_free(draft->server_set);
    free(draft->seats);
    map_free(&draft->seated);
    *draft = (struct draft){0};
}

// An address that is listed again is a server of its own.
static struct server *find_or_add_server(struct server_source *source,
                                         const struct address *address,
                                         struct server_settings *settings)
{
    struct registry *servers = &source->upstream->servers;
    struct address_text text = address_text(address);
    char key[sizeof(text.text) + 16];
    snprintf(key, sizeof(key), "%s", text.text);
    for (unsigned repeat = 2;; repeat++) {
        const struct seat *seat = map_get(&source->draft.seated, key);
        if (!seat)
            break;
        settings->is_repeat |= strcmp(seat->settings.name, settings->name) == 0;
        snprintf(key, sizeof(key), "%s #%u", text.text, repeat);
    }
    struct registry_entry *entry = registry_find(servers, key);
    if (entry)
        return CONTAINER_OF(entry, struct server, entry);
    struct server *server = server_new(source->upstream, address);
    return server && registry_add(servers, &server->entry, key) == 0 ? server : NULL;
}

// `host` is the name that gave the server's address, or NULL.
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

static int seat_server(struct server_source *source, const struct address *address,
                       struct server_settings settings)
{
    struct draft *draft = &source->draft;
    struct server *server = find_or_add_server(source, address, &settings);
    struct seat *seat = &draft->seats[draft->server_set->member_count];
    if (!server || map_put(&draft->seated, server->entry.key, seat) < 0)
        return -ENOMEM;
    draft->server_set->members[draft->server_set->member_count++] = server;
    server->entry.wanted++;
    seat->settings = settings;
    seat->settings.name = server_keep_name(server, settings.name);
    seat->settings.tls_name = source->tls ? keep_tls_name(source, server, settings.tls_name) : "";
    if (!seat->settings.name || !seat->settings.tls_name)
        return -ENOMEM;
    if (source->conf->check_count == 0 ||
        (server->monitor && monitor_matches(server->monitor, source->conf, settings.check_port)))
        return 0;
    seat->monitor =
        monitor_new(&source->upstream->set->checker, server, source->conf, settings.check_port);
    return seat->monitor ? 0 : -ENOMEM;
}

static int seat_addresses(struct server_source *source, const struct lookup *lookup, uint16_t port,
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
        if (source->guard->loops_back(source->guard, source->conf, &address))
            log_error("upstream %s: %s resolves to %s, where the listener would point at itself; "
                      "that address is not used",
                      source->conf->name, lookup->entry.key, address_text(&address).text);
        else
            result = seat_server(source, &address, settings);
    }
    return result;
}

static int seat_line(struct server_source *source, const struct server_conf *line,
                     const struct lookup *lookup)
{
    struct server_settings settings = {line->name,
                                       line->weight,
                                       line->is_backup ? BACKUP_RANK : 0,
                                       line->max_connections,
                                       line->check_port,
                                       NULL,
                                       false};
    if (!lookup)
        return seat_server(source, &line->address.address, settings);
    int result = seat_addresses(source, lookup, line->address.port, line->family, settings);
    for (size_t i = 0; i < lookup->record_count && result == 0; i++) {
        const struct service_record *record = &lookup->records[i];
        char name[HOST_NAME_LONGEST + 16];
        snprintf(name, sizeof(name), "%s:%u", record->target->entry.key, record->port);
        struct server_settings own = settings;
        own.name = line->has_name ? line->name : name;
        own.rank += record->priority;
        // In SRV, 0 is the smallest share, not none.
        own.weight = line->weight ? MAX(record->weight, 1U) : 0;
        result = seat_addresses(source, record->target, record->port, line->family, own);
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

// The operator's weight stands until the conf's own changes.
static bool keeps_weight_order(const struct server *server, const struct seat *seat)
{
    return server->has_admin_weight && server->conf_weight == seat->settings.weight;
}

static unsigned weight_of(const struct server *server, const struct seat *seat)
{
    return keeps_weight_order(server, seat) ? server->admin_weight : seat->settings.weight;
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
        unsigned weight = weight_of(server_set->members[i], &draft->seats[i]);
        if (weight == 0 || draft->seats[i].settings.rank >= BACKUP_RANK)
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

static int list_servers(struct server_source *source)
{
    const struct upstream_conf *conf = source->conf;
    struct draft *draft = &source->draft;
    size_t max = 0;
    for (size_t i = 0; i < conf->server_count; i++)
        max += count_addresses(source->lookups[i]);
    draft->dns_change = last_dns_change(source);
    draft->seats = calloc(max + 1, sizeof(*draft->seats));
    draft->server_set = server_set_new(max, conf->source_count);
    if (!draft->seats || !draft->server_set)
        return -ENOMEM;
    draft->server_set->balance = conf->balance;
    // On a backup, a retry would be a second writer, or would wait for an "up" that never comes.
    draft->server_set->keeps_rank =
        conf->balance == BALANCE_SINGLE || conf->on_up == ON_UP_CLOSE_BACKUPS;
    for (size_t i = 0; i < conf->source_count; i++)
        draft->server_set->sources[i] = conf->sources[i];
    int result = 0;
    for (size_t i = 0; i < conf->server_count && result == 0; i++)
        result = seat_line(source, &conf->servers[i], source->lookups[i]);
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
                         struct seat *seat)
{
    bool was_checked = server->monitor != NULL;
    if (seat->monitor) {
        monitor_install(seat->monitor);
        seat->monitor = NULL;
    } else if (source->conf->check_count > 0) {
        monitor_follow(server->monitor, source->conf);
    } else if (was_checked) {
        stop_checking(server);
        health_set(server, SERVER_UP, "its checks were removed");
    } else if (!ev_is_active(&server->sideline)) {
        if (server->health != SERVER_UP)
            server->reason[0] = '\0';
        server->health = SERVER_UP;
    }
}

static void apply_seat(const struct server_source *source, struct server *server, struct seat *seat)
{
    const struct server_settings *settings = &seat->settings;
    server->name = settings->name;
    if (source->tls)
        server->tls_name = settings->tls_name;
    bool was_weightless = server->is_member && server->weight == 0;
    server->weight = weight_of(server, seat);
    server->has_admin_weight = keeps_weight_order(server, seat);
    server->conf_weight = settings->weight;
    server->rank = settings->rank;
    server->max_connections = settings->max_connections;
    server->check_port = settings->check_port;
    server->is_repeat = settings->is_repeat;
    apply_checks(source, server, seat);
    if (was_weightless && server->weight > 0)
        health_check_afresh(server);
    server->is_member = true;
    server->is_retired = false;
    server_pin(server, false);
}

// If it returns it is like a new server, whether or not a connection has kept it in memory. But a
// flap in DNS must not put a server back to work that the operator has taken out.
static void unseat(struct server *server, bool is_reload)
{
    stop_checking(server);
    ev_timer_stop(server->upstream->set->mailbox->loop, &server->sideline);
    if (is_reload) {
        server->admin_state = SERVER_UP;
        server->has_admin_weight = false;
    }
    server_pin(server, server->admin_state != SERVER_UP || server->has_admin_weight);
    server->evictions += server->is_chosen;
    server->is_member = server->is_active = server->is_chosen = server->is_usable = false;
    server->heap_slot = 0;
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

    health_review_now(upstream->set);
    upstream_begin_change(upstream);
    struct server_set *old = upstream->balancer.server_set;
    for (size_t i = 0; i < old->member_count; i++) {
        struct server *server = old->members[i];
        if (map_get(&draft->seated, server->entry.key))
            continue;
        log_at(level, "upstream %s: %s no longer has %s", conf->name, server->name,
               server->address_text);
        unseat(server, is_reload);
    }
    for (size_t i = 0; i < draft->server_set->member_count; i++) {
        struct server *server = draft->server_set->members[i];
        if (!server->is_member)
            log_at(level, "upstream %s: %s has %s", conf->name, draft->seats[i].settings.name,
                   server->address_text);
        server->position = i;
        apply_seat(source, server, &draft->seats[i]);
    }
    upstream->balancer.server_set = draft->server_set;
    upstream->rules = (struct dial_rules){
        .connect_timeout = conf->connect_timeout,
        .retries = conf->retries,
        .send_proxy = conf->send_proxy,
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
    int result = list_servers(source);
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
    bool is_whole = source->upstream != NULL;
    for (size_t i = 0; i < conf->server_count && is_whole; i++) {
        const struct address_spec *spec = &conf->servers[i].address;
        if (spec->kind != ADDRESS_NAME && spec->kind != ADDRESS_SERVICE)
            continue;
        source->lookups[i] =
            resolver_want(set->resolver, spec->host, spec->kind == ADDRESS_SERVICE);
        is_whole = source->lookups[i] != NULL;
        if (is_whole)
            lookup_count_user(source->lookups[i], conf->servers[i].family, 1);
    }
    if (is_whole && list_servers(source) == 0)
        return source;
    server_source_free(source);
    return NULL;
}

struct upstream *server_source_upstream(const struct server_source *source)
{
    return source->upstream;
}

// Connections that were accepted before may still claim its servers, as they last stood.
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
