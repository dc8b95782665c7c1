// Finds overlapping binds and forwarding loops. Binds go into hash tables by address, so the checks
// take linear time. A range has an entry for each port. Port 0 stands for any port of a host.
// A client keeps its transport, so streams and UDP are checked apart.
#include "conf/checks/checks.h"

#include <ctype.h>
#include <ifaddrs.h>
#include <string.h>

// Bounds the memory that a check takes.
#define MAX_RANGE_PORTS 262144

struct binding {
    const struct listen_conf *listener;
    const struct bind_conf *bind;
};

struct bind_table {
    struct loader *loader;
    bool is_udp;
    struct map exact;   // address -> binding
    struct map by_port; // wildcard address and port -> the first binding that it covers
    size_t range_ports; // of both transports
    struct ifaddrs *interfaces;
    bool has_asked_for_interfaces;
};

static struct address loopback(int family, uint16_t port)
{
    struct address address = address_wildcard(family, port);
    if (family == AF_INET)
        address.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    else
        address.v6.sin6_addr = in6addr_loopback;
    return address;
}

static bool is_localhost(const char *host)
{
    return strcasecmp(host, "localhost") == 0 || strcasecmp(host, "localhost.") == 0;
}

// The addresses that a spec stands for, as far as they are known without DNS. Of host names, only
// localhost has any.
static size_t known_addresses(const struct address_spec *spec, struct address addresses[2])
{
    if (spec->kind == ADDRESS_IP || spec->kind == ADDRESS_UNIX) {
        addresses[0] = spec->address;
        return 1;
    }
    if (spec->kind == ADDRESS_SYSTEMD || spec->kind == ADDRESS_SERVICE ||
        (spec->kind == ADDRESS_NAME && !is_localhost(spec->host)))
        return 0;
    struct address (*make)(int, uint16_t) =
        spec->kind == ADDRESS_NAME ? loopback : address_wildcard;
    addresses[0] = make(AF_INET, spec->port);
    addresses[1] = make(AF_INET6, spec->port);
    return 2;
}

static struct address_text name_key(const struct address_spec *spec)
{
    struct address_spec bare = *spec;
    bare.is_udp = false;
    struct address_text key = address_spec_text(&bare);
    for (char *at = key.text; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return key;
}

static struct address wildcard_of(const struct address *address)
{
    return address_wildcard(address->any.sa_family, address_port(address));
}

// Returns the binding that already has the key, or NULL.
static const struct binding *put_if_absent(struct bind_table *table, struct map *map,
                                           const char *key, const struct binding *binding)
{
    const struct binding *earlier = map_get(map, key);
    if (!earlier)
        loader_map_put(table->loader, map, arena_string(&table->loader->scratch, key), binding);
    return earlier;
}

// Returns an earlier binding that overlaps the address, or NULL.
static const struct binding *add_address(struct bind_table *table, const struct address *address,
                                         const struct binding *binding)
{
    struct address_text key = address_text(address);
    const struct binding *conflict = put_if_absent(table, &table->exact, key.text, binding);
    if (conflict || address->any.sa_family == AF_UNIX)
        return conflict;
    struct address wildcard = wildcard_of(address);
    struct address_text wildcard_key = address_text(&wildcard);
    conflict = put_if_absent(table, &table->by_port, wildcard_key.text, binding);
    return strcmp(key.text, wildcard_key.text) == 0 ? conflict
                                                    : map_get(&table->exact, wildcard_key.text);
}

static struct phrase quote_address(const struct loader *loader, const void *item,
                                   const struct address_spec *spec)
{
    return item_quote(loader, item, "address", address_spec_text(spec).text);
}

// Returns an earlier binding that overlaps this port of the bind, or NULL.
static const struct binding *add_port(struct bind_table *table, const struct binding *binding,
                                      uint16_t port)
{
    struct address_spec spec = address_spec_at(&binding->bind->address, port);
    struct address addresses[2];
    size_t count = known_addresses(&spec, addresses);
    const struct binding *conflict =
        count ? NULL : put_if_absent(table, &table->exact, name_key(&spec).text, binding);
    for (size_t i = 0; i < count && !conflict; i++)
        conflict = add_address(table, &addresses[i], binding);
    return conflict;
}

static void add_host(struct bind_table *table, const struct binding *binding)
{
    struct address_spec spec = address_spec_at(&binding->bind->address, 0);
    struct address addresses[2];
    size_t count = known_addresses(&spec, addresses);
    if (count == 0)
        put_if_absent(table, &table->exact, name_key(&spec).text, binding);
    for (size_t i = 0; i < count; i++)
        put_if_absent(table, &table->exact, address_text(&addresses[i]).text, binding);
}

static void add_bind(struct bind_table *table, const struct listen_conf *listener,
                     const struct bind_conf *bind)
{
    struct loader *loader = table->loader;
    if (!item_is_valid(bind) || bind->address.is_udp != table->is_udp)
        return;
    struct binding *binding = arena_take(&loader->scratch, sizeof(*binding));
    if (!binding)
        return;
    *binding = (struct binding){listener, bind};
    const struct address_spec *spec = &bind->address;
    if (spec->last_port)
        table->range_ports += spec->last_port - spec->port + 1U;
    if (spec->last_port && table->range_ports > MAX_RANGE_PORTS) {
        loader_error(loader, bind->location, "the ranges of a conf may have %d ports in all",
                     MAX_RANGE_PORTS);
        return;
    }
    if (spec->port)
        add_host(table, binding);
    const struct binding *conflict = NULL;
    for (unsigned port = spec->port; port <= address_spec_last_port(spec) && !conflict; port++)
        conflict = add_port(table, binding, (uint16_t)port);
    if (conflict)
        loader_error(loader, bind->location,
                     "%s overlaps %s at %s; an address can be bound only once",
                     quote_address(loader, bind, &bind->address).text,
                     quote_address(loader, conflict->bind, &conflict->bind->address).text,
                     loader_location(loader, conflict->bind->location).text);
}

static const struct binding *binding_reached(struct bind_table *table, struct address target)
{
    if (target.any.sa_family == AF_UNIX)
        return map_get(&table->exact, address_text(&target).text);
    struct endpoint endpoint = endpoint_of(&target);
    if (endpoint_is_wildcard(&endpoint))
        target = loopback(endpoint.family, endpoint.port);
    const struct binding *binding = map_get(&table->exact, address_text(&target).text);
    if (binding)
        return binding;
    struct address wildcard = wildcard_of(&target);
    binding = map_get(&table->exact, address_text(&wildcard).text);
    if (!binding)
        return NULL;
    if (!table->has_asked_for_interfaces && getifaddrs(&table->interfaces) < 0)
        table->interfaces = NULL;
    table->has_asked_for_interfaces = true;
    return address_reaches_among(&target, &wildcard, table->interfaces) ? binding : NULL;
}

// The bind at which a connection to the server would arrive, or NULL if it is not one of ours.
static const struct binding *server_reaches(struct bind_table *table,
                                            const struct server_conf *server, uint16_t port)
{
    if (!item_has(server, "address"))
        return NULL;
    struct address_spec spec = address_spec_at(&server->address, port);
    struct address addresses[2];
    size_t count = known_addresses(&spec, addresses);
    const struct binding *binding = count ? NULL : map_get(&table->exact, name_key(&spec).text);
    for (size_t i = 0; i < count && !binding; i++)
        binding = binding_reached(table, addresses[i]);
    return binding;
}

// One of the listeners that send to an upstream.
struct sender {
    const struct listen_conf *listener;
    const struct sender *next;
};

// A place among the ports on which an upstream's clients arrive.
struct port_cursor {
    const struct sender *sender;
    size_t bind;
    unsigned offset;
};

// An upstream's state in the depth-first search for loops. The search does not recurse, because a
// chain of listeners may be long.
struct visit {
    enum {
        UNSEEN,
        ON_PATH,
        DONE
    } state;
    size_t next_server;
    const struct sender *senders;
    struct port_cursor cursor;     // for a `:*` server
    const struct binding *reached; // by this server; NULL before the first
    size_t next_target;            // of that binding's listener
    struct visit *from;
};

// Returns 0 after the last port.
static unsigned next_dialled_port(struct port_cursor *cursor, bool is_udp)
{
    while (cursor->sender) {
        const struct listen_conf *listener = cursor->sender->listener;
        if (cursor->bind == listener->bind_count) {
            *cursor = (struct port_cursor){.sender = cursor->sender->next};
            continue;
        }
        const struct address_spec *spec = &listener->binds[cursor->bind].address;
        unsigned port = spec->port + cursor->offset++;
        if (spec->port && spec->is_udp == is_udp && port <= address_spec_last_port(spec))
            return port;
        cursor->bind++;
        cursor->offset = 0;
    }
    return 0;
}

// The next bind that the server reaches, or NULL. Only a `:*` server can reach several.
static const struct binding *next_reached(struct bind_table *table, struct visit *at,
                                          const struct server_conf *server)
{
    if (!server->address.shift.is_set)
        return at->reached ? NULL : server_reaches(table, server, server->address.port);
    if (!at->reached) {
        if (table->range_ports > MAX_RANGE_PORTS || !server_reaches(table, server, 0))
            return NULL;
        at->cursor = (struct port_cursor){.sender = at->senders};
    }
    for (unsigned dialled; (dialled = next_dialled_port(&at->cursor, table->is_udp));) {
        uint16_t port = port_shifted(dialled, server->address.shift);
        const struct binding *binding = port ? server_reaches(table, server, port) : NULL;
        if (binding && binding != at->reached)
            return binding;
    }
    return NULL;
}

static bool can_reach(const struct bind_table *table, const struct listen_conf *listener,
                      size_t target)
{
    return listen_target(listener, target)->upstream &&
           (!table->is_udp || listen_target_takes_udp(listener, target));
}

static void add_sender(const struct bind_table *table, struct visit *visits,
                       const struct listen_conf *listener)
{
    struct loader *loader = table->loader;
    const struct target_conf *target;
    for (size_t at = 0; (target = listen_target(listener, at)); at++) {
        if (!can_reach(table, listener, at))
            continue;
        struct visit *visit = &visits[target->upstream - loader->conf->upstreams];
        if (visit->senders && visit->senders->listener == listener)
            continue;
        struct sender *sender = arena_take(&loader->scratch, sizeof(*sender));
        if (!sender)
            return;
        *sender = (struct sender){listener, visit->senders};
        visit->senders = sender;
    }
}

static void report_loop(struct loader *loader, const struct server_conf *server,
                        const struct binding *binding, bool is_direct)
{
    const struct listen_conf *listener = binding->listener;
    loader_error(loader, server->location,
                 "listener %s points at itself%s: %s is its own address (bound at %s), so each "
                 "%s would loop",
                 item_quote(loader, listener, "name", listener->name ? listener->name : "").text,
                 is_direct ? "" : " through other listeners",
                 quote_address(loader, server, &server->address).text,
                 loader_location(loader, binding->bind->location).text,
                 binding->bind->address.is_udp ? "datagram" : "connection");
}

static void walk(struct bind_table *table, struct visit *visits, struct visit *at)
{
    const struct upstream_conf *upstreams = table->loader->conf->upstreams;
    while (at) {
        const struct upstream_conf *upstream = &upstreams[at - visits];
        at->state = ON_PATH;
        if (at->next_server == upstream->server_count) {
            at->state = DONE;
            at = at->from;
            continue;
        }
        const struct server_conf *server = &upstream->servers[at->next_server];
        const struct binding *binding = at->reached;
        const struct target_conf *target =
            binding ? listen_target(binding->listener, at->next_target++) : NULL;
        if (!target) {
            at->reached = next_reached(table, at, server);
            at->next_server += !at->reached;
            at->next_target = 0;
        }
        if (!target || !can_reach(table, binding->listener, at->next_target - 1))
            continue;
        struct visit *next = &visits[target->upstream - upstreams];
        if (next->state == ON_PATH) {
            report_loop(table->loader, server, binding, next == at);
        } else if (next->state == UNSEEN) {
            next->from = at;
            at = next;
        }
    }
}

static void check_metrics(struct bind_table *table)
{
    struct loader *loader = table->loader;
    const struct conf *conf = loader->conf;
    struct address addresses[2];
    size_t count =
        item_has(conf, "metrics") && conf->metrics ? known_addresses(conf->metrics, addresses) : 0;
    const struct binding *conflict = NULL;
    for (size_t i = 0; i < count && !conflict; i++)
        conflict = add_address(table, &addresses[i], NULL);
    if (conflict)
        loader_error(loader, item_given(conf, "metrics")->location,
                     "the metrics address overlaps the bind at %s; use another address or port",
                     loader_location(loader, conflict->bind->location).text);
}

static void check_status_page(struct bind_table *table)
{
    struct loader *loader = table->loader;
    const struct status_page_conf *page = conf_status_page(loader->conf);
    struct address ours[2], metrics[2];
    size_t count = page && item_has(page, "address") ? known_addresses(page->address, ours) : 0;
    size_t metrics_count = item_has(loader->conf, "metrics") && loader->conf->metrics
                               ? known_addresses(loader->conf->metrics, metrics)
                               : 0;
    bool overlaps = false;
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < metrics_count; j++)
            overlaps |= address_overlaps(&ours[i], &metrics[j]) ||
                        strcmp(address_text(&ours[i]).text, address_text(&metrics[j]).text) == 0;
        overlaps |= add_address(table, &ours[i], NULL) != NULL;
    }
    if (overlaps)
        loader_error(loader, page->location,
                     "the status page's address overlaps a bind or the metrics address; use "
                     "another address or port");
}

static void check_transport(struct bind_table *table)
{
    const struct conf *conf = table->loader->conf;
    for (size_t i = 0; i < conf->listener_count; i++)
        for (size_t j = 0; j < conf->listeners[i].bind_count; j++)
            add_bind(table, &conf->listeners[i], &conf->listeners[i].binds[j]);

    struct visit *visits =
        arena_take(&table->loader->scratch, conf->upstream_count * sizeof(*visits));
    for (size_t i = 0; visits && i < conf->listener_count; i++)
        add_sender(table, visits, &conf->listeners[i]);
    for (size_t i = 0; visits && i < conf->upstream_count; i++)
        if (visits[i].state == UNSEEN)
            walk(table, visits, &visits[i]);
    if (!table->is_udp) {
        check_metrics(table);
        check_status_page(table);
    }
    map_free(&table->exact);
    map_free(&table->by_port);
}

void check_addresses(struct loader *loader)
{
    struct bind_table table = {.loader = loader};
    check_transport(&table);
    table.is_udp = true;
    check_transport(&table);
    if (table.interfaces)
        freeifaddrs(table.interfaces);
}
