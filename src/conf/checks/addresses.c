// Binds go into a hash table by address, so that no check compares each with each.
#include "conf/checks/checks.h"

#include <ctype.h>
#include <ifaddrs.h>
#include <string.h>

struct claim {
    const struct listen_conf *listener;
    const struct bind_conf *bind;
};

struct bound {
    struct loader *loader;
    struct map exact;   // address -> claim
    struct map by_port; // a family's wildcard with a port -> the first claim that it would cover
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

// The addresses that a spec is known to stand for without resolving it: none for most names.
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
    struct address_text key = address_spec_text(spec);
    for (char *at = key.text; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return key;
}

static struct address wildcard_of(const struct address *address)
{
    return address_wildcard(address->any.sa_family, address_port(address));
}

// Returns the earlier claim to the key, if there is one.
static const struct claim *put(struct bound *bound, struct map *map, const char *key,
                               const struct claim *claim)
{
    const struct claim *earlier = map_get(map, key);
    if (!earlier)
        loader_map_put(bound->loader, map, arena_string(&bound->loader->scratch, key), claim);
    return earlier;
}

static const struct claim *claim_address(struct bound *bound, const struct address *address,
                                         const struct claim *claim)
{
    struct address_text key = address_text(address);
    const struct claim *rival = put(bound, &bound->exact, key.text, claim);
    if (rival || address->any.sa_family == AF_UNIX)
        return rival;
    struct address wildcard = wildcard_of(address);
    struct address_text wildcard_key = address_text(&wildcard);
    rival = put(bound, &bound->by_port, wildcard_key.text, claim);
    return strcmp(key.text, wildcard_key.text) == 0 ? rival
                                                    : map_get(&bound->exact, wildcard_key.text);
}

static struct phrase quote_address(const struct loader *loader, const void *item,
                                   const struct address_spec *spec)
{
    return item_quote(loader, item, "address", address_spec_text(spec).text);
}

static void claim_bind(struct bound *bound, const struct listen_conf *listener,
                       const struct bind_conf *bind)
{
    struct loader *loader = bound->loader;
    struct claim *claim = arena_take(&loader->scratch, sizeof(*claim));
    if (!claim || !item_has(bind, "address"))
        return;
    *claim = (struct claim){listener, bind};
    struct address addresses[2];
    size_t count = known_addresses(&bind->address, addresses);
    const struct claim *rival =
        count ? NULL : put(bound, &bound->exact, name_key(&bind->address).text, claim);
    for (size_t i = 0; i < count && !rival; i++)
        rival = claim_address(bound, &addresses[i], claim);
    if (rival)
        loader_error(loader, bind->location,
                     "%s overlaps %s at %s; an address can be bound only once",
                     quote_address(loader, bind, &bind->address).text,
                     quote_address(loader, rival->bind, &rival->bind->address).text,
                     loader_location(loader, rival->bind->location).text);
}

static const struct claim *claim_reached(struct bound *bound, struct address target)
{
    if (target.any.sa_family == AF_UNIX)
        return map_get(&bound->exact, address_text(&target).text);
    struct endpoint endpoint = endpoint_of(&target);
    if (endpoint_is_wildcard(&endpoint))
        target = loopback(endpoint.family, endpoint.port);
    const struct claim *claim = map_get(&bound->exact, address_text(&target).text);
    if (claim)
        return claim;
    struct address wildcard = wildcard_of(&target);
    claim = map_get(&bound->exact, address_text(&wildcard).text);
    if (!claim)
        return NULL;
    if (!bound->has_asked_for_interfaces && getifaddrs(&bound->interfaces) < 0)
        bound->interfaces = NULL;
    bound->has_asked_for_interfaces = true;
    return address_reaches_among(&target, &wildcard, bound->interfaces) ? claim : NULL;
}

// The bind of ours at which a connection to the server would arrive, or NULL.
static const struct claim *server_reaches(struct bound *bound, const struct server_conf *server)
{
    if (!item_has(server, "address"))
        return NULL;
    struct address addresses[2];
    size_t count = known_addresses(&server->address, addresses);
    const struct claim *claim =
        count ? NULL : map_get(&bound->exact, name_key(&server->address).text);
    for (size_t i = 0; i < count && !claim; i++)
        claim = claim_reached(bound, addresses[i]);
    return claim;
}

// An upstream in a depth-first walk, which keeps its stack here since a chain may be long.
struct visit {
    enum {
        UNSEEN,
        ON_PATH,
        DONE
    } state;
    size_t next_server;
    size_t next_target; // of the listener that this server reaches
    struct visit *from;
};

static void report_loop(struct loader *loader, const struct server_conf *server,
                        const struct claim *claim, bool is_direct)
{
    const struct listen_conf *listener = claim->listener;
    loader_error(loader, server->location,
                 "listener %s points at itself%s: %s is its own address (bound at %s), so each "
                 "connection would loop",
                 item_quote(loader, listener, "name", listener->name ? listener->name : "").text,
                 is_direct ? "" : " through other listeners",
                 quote_address(loader, server, &server->address).text,
                 loader_location(loader, claim->bind->location).text);
}

static void walk(struct bound *bound, struct visit *visits, struct visit *at)
{
    const struct upstream_conf *upstreams = bound->loader->conf->upstreams;
    while (at) {
        const struct upstream_conf *upstream = &upstreams[at - visits];
        at->state = ON_PATH;
        if (at->next_server == upstream->server_count) {
            at->state = DONE;
            at = at->from;
            continue;
        }
        const struct server_conf *server = &upstream->servers[at->next_server];
        const struct claim *claim = server_reaches(bound, server);
        const struct target_conf *target =
            claim ? listen_target(claim->listener, at->next_target++) : NULL;
        if (!target) {
            at->next_server++;
            at->next_target = 0;
        }
        if (!target || !target->upstream)
            continue;
        struct visit *next = &visits[target->upstream - upstreams];
        if (next->state == ON_PATH) {
            report_loop(bound->loader, server, claim, next == at);
        } else if (next->state == UNSEEN) {
            next->from = at;
            at = next;
        }
    }
}

static void check_metrics(struct bound *bound)
{
    struct loader *loader = bound->loader;
    const struct conf *conf = loader->conf;
    struct address addresses[2];
    size_t count =
        item_has(conf, "metrics") && conf->metrics ? known_addresses(conf->metrics, addresses) : 0;
    const struct claim *rival = NULL;
    for (size_t i = 0; i < count && !rival; i++)
        rival = claim_address(bound, &addresses[i], NULL);
    if (rival)
        loader_error(loader, item_given(conf, "metrics")->location,
                     "metrics overlaps the bind at %s; give it an address of its own",
                     loader_location(loader, rival->bind->location).text);
}

void check_addresses(struct loader *loader)
{
    const struct conf *conf = loader->conf;
    struct bound bound = {.loader = loader};
    for (size_t i = 0; i < conf->listener_count; i++)
        for (size_t j = 0; j < conf->listeners[i].bind_count; j++)
            claim_bind(&bound, &conf->listeners[i], &conf->listeners[i].binds[j]);

    struct visit *visits = arena_take(&loader->scratch, conf->upstream_count * sizeof(*visits));
    for (size_t i = 0; visits && i < conf->upstream_count; i++)
        if (visits[i].state == UNSEEN)
            walk(&bound, visits, &visits[i]);
    check_metrics(&bound);

    map_free(&bound.exact);
    map_free(&bound.by_port);
    if (bound.interfaces)
        freeifaddrs(bound.interfaces);
}
