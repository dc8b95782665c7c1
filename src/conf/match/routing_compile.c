// Builds a listener's routing, and finds the routes that can never match.
#include "conf/match/routing_table.h"

#include "conf/directives/values.h"

// Limits on the search for an earlier route that hides a later one, so that large confs load fast.
#define MAX_COMPARISONS 256
#define MAX_MAPS_COMPARED 16

struct builder {
    struct loader *loader;
    struct listen_conf *listener;
    const struct route_conf *route; // the line being added
    struct map target_numbers;      // by name; a number is stored as a pointer
    struct map last_of_pattern;
    struct route_rule **without_pattern_end;
};

static size_t number_target(struct builder *builder, const struct target_conf *target,
                            const struct conf_given *written)
{
    struct listen_conf *listener = builder->listener;
    size_t number = (size_t)map_get(&builder->target_numbers, target->name);
    if (!number) {
        struct route_target *added = arena_append(builder->loader->kept, &listener->route_targets,
                                                  &listener->route_target_count, sizeof(*added));
        if (!added)
            return TARGET_TO;
        *added = (struct route_target){.target = *target, .written = written};
        number = TARGET_FALLBACK + listener->route_target_count;
        loader_map_put(builder->loader, &builder->target_numbers, target->name, (void *)number);
    }
    struct route_target *use = &listener->route_targets[number - TARGET_FALLBACK - 1];
    use->takes_udp |= route_takes_udp(builder->route, listener->datagrams.mode);
    if (builder->route->is_passthrough && !use->passthrough)
        use->passthrough = builder->route;
    return number;
}

static struct route_rule *new_rule(struct builder *builder, size_t target)
{
    struct route_rule *rule = arena_take(builder->loader->kept, sizeof(*rule));
    if (rule)
        *rule = (struct route_rule){.route = builder->route, .target = target};
    return rule;
}

static void append_rule(struct route_rule ***end, struct route_rule *rule)
{
    **end = rule;
    if (rule)
        *end = &rule->next;
}

static bool covers_content(const struct route_conf *early, const struct route_conf *late)
{
    // One of the two would see the bytes before decryption, and the other after it.
    if (early->is_passthrough != late->is_passthrough)
        return !route_reads_content(early) && !route_wants_plain_protocol(early);
    return (!early->host || (late->host && server_name_matches(early->host, late->host))) &&
           (!early->prefix.length ||
            (early->prefix.length <= late->prefix.length &&
             memcmp(early->prefix.data, late->prefix.data, early->prefix.length) == 0));
}

// Whether `early` matches every client that `late` matches, ignoring SNI.
static bool covers(const struct route_conf *early, const struct route_conf *late)
{
    struct endpoint network = {.family = (uint8_t)cidr_family(&late->client)};
    memcpy(network.ip, late->client.ip, sizeof(network.ip));
    bool is_late_tls = late->sni || late->sni_map || late->alpn.length;
    return covers_content(early, late) &&
           (!early->has_client || (late->has_client && early->client.bits <= late->client.bits &&
                                   cidr_contains(&early->client, &network))) &&
           (!early->has_protocol || (late->has_protocol && late->protocol == early->protocol) ||
            (is_late_tls && early->protocol == PROTOCOL_TLS)) &&
           (!early->alpn.length ||
            (late->alpn.length && strcmp(early->alpn.data, late->alpn.data) == 0));
}

static const struct route_conf *find_cover(const struct route_rule *rule,
                                           const struct route_conf *late)
{
    for (int i = 0; rule && i < MAX_COMPARISONS; rule = rule->next, i++)
        if (covers(rule->route, late))
            return rule->route;
    return NULL;
}

static const struct route_conf *find_pattern_cover(const struct routing *routing,
                                                   const char *pattern,
                                                   const struct route_conf *late)
{
    const struct route_conf *cover = find_cover(map_get(&routing->by_pattern, pattern), late);
    for (size_t i = 0; i < MIN(routing->map_count, MAX_MAPS_COMPARED); i++) {
        const struct map_route *early = &routing->maps[i];
        if ((!cover || early->route < cover) && covers(early->route, late) &&
            map_get(&early->map->by_pattern, pattern))
            return early->route;
    }
    return cover;
}

static void warn_if_covered(struct builder *builder, const char *pattern,
                            struct conf_location location)
{
    const struct routing *routing = builder->listener->routing;
    const struct route_conf *cover = find_cover(routing->without_pattern, builder->route);
    struct server_name_text wider = {0};
    if (pattern)
        memcpy(wider.text, pattern, strlen(pattern) + 1);
    for (bool has_more = pattern; has_more && !cover; has_more = server_name_widen(&wider))
        cover = find_pattern_cover(routing, wider.text, builder->route);
    if (cover)
        loader_warn(builder->loader, location,
                    "this route can never match: the route at %s comes first and matches all the "
                    "same clients",
                    loader_location(builder->loader, cover->location).text);
}

static void add_pattern(struct builder *builder, const char *pattern, size_t target,
                        struct conf_location location)
{
    struct route_rule *last = pattern ? map_get(&builder->last_of_pattern, pattern) : NULL;
    warn_if_covered(builder, pattern, location);
    struct route_rule *rule = new_rule(builder, target);
    if (last)
        last->next = rule;
    else
        loader_map_put(builder->loader, &builder->listener->routing->by_pattern, pattern, rule);
    loader_map_put(builder->loader, &builder->last_of_pattern, pattern, rule);
}

static void add_map(struct builder *builder)
{
    struct arena *arena = builder->loader->kept;
    struct routing *routing = builder->listener->routing;
    const struct sni_map *map = sni_map_load(builder->loader, builder->route);
    size_t *targets = map ? arena_take(arena, map->target_count * sizeof(*targets)) : NULL;
    if (!targets)
        return;
    for (size_t i = 0; i < map->target_count; i++)
        targets[i] = number_target(builder, &map->targets[i].target, map->targets[i].written);
    bool is_first = builder->route == builder->listener->routes;
    for (const struct sni_map_line *line = map->lines; line && !is_first; line = line->next)
        warn_if_covered(builder, line->pattern, line->location);
    struct map_route *added =
        arena_append(arena, &routing->maps, &routing->map_count, sizeof(*added));
    if (added)
        *added = (struct map_route){builder->route, map, targets};
}

static bool is_offered(const struct listen_conf *listener, struct bytes protocol)
{
    for (size_t i = 0; i < listener->certificate_count; i++)
        if (alpn_list_has(listener->certificates[i].alpn_list, protocol))
            return true;
    return false;
}

static void warn_if_impossible(struct builder *builder)
{
    const struct route_conf *route = builder->route;
    const struct listen_conf *listener = builder->listener;
    const char *why = NULL;
    bool passes_quic =
        listener->bind_kinds & BINDS_UDP && listener->datagrams.mode == DATAGRAMS_SESSION;
    bool wants_plain = route_wants_plain_protocol(route);
    bool wants_hello = route->sni || route->sni_map || route->alpn.length;
    bool decrypts = listener->certificate_count && !route->is_passthrough;
    if (wants_plain && wants_hello)
        why = "sni=, sni-map= and alpn= match only TLS clients";
    else if (wants_plain && decrypts)
        why = "every client of a listener with \"tls\" speaks TLS, unless its route has "
              "\"passthrough\"";
    else if (route->host && !decrypts &&
             (wants_hello || (route->has_protocol && route->protocol != PROTOCOL_HTTP)))
        why = "host= matches only HTTP that is in plain text, or that this listener decrypts";
    else if (decrypts && route->alpn.length && !passes_quic && !is_offered(listener, route->alpn))
        why = "no \"tls\" line of this listener has that protocol in alpn=";
    if (why)
        loader_warn(builder->loader, route->location, "this route can never match: %s", why);
}

static void add_route(struct builder *builder)
{
    const struct route_conf *route = builder->route;
    struct routing *routing = builder->listener->routing;
    struct listen_conf *listener = builder->listener;
    listener->routes_by_host |= route->host != NULL;
    listener->has_passthrough |= route->is_passthrough;
    if (route->is_passthrough && !item_given(listener, "tls") && !item_note(listener, NULL))
        loader_error(builder->loader, route->location,
                     "this listener has no \"tls\" line, so every client passes through; leave "
                     "out \"passthrough\"");
    warn_if_impossible(builder);
    size_t target =
        route->to.name ? number_target(builder, &route->to, item_given(route, "to")) : 0;
    if (route->sni_map) {
        add_map(builder);
    } else if (route->sni) {
        add_pattern(builder, route->sni, target, route->location);
    } else {
        warn_if_covered(builder, NULL, route->location);
        append_rule(&builder->without_pattern_end, new_rule(builder, target));
        return;
    }
    if (route->has_client)
        prefix_tree_add(&routing->by_name_and_client, builder->loader->kept, &route->client,
                        (uint32_t)(route - builder->listener->routes));
    else if (!routing->first_by_name)
        routing->first_by_name = route;
}

void routing_compile(struct loader *loader, struct listen_conf *listener)
{
    if (listener->route_count == 0 ||
        !(listener->routing = arena_take(loader->kept, sizeof(struct routing))))
        return;
    struct builder builder = {
        .loader = loader,
        .listener = listener,
        .without_pattern_end = &listener->routing->without_pattern,
    };
    for (size_t i = 0; i < listener->route_count && loader_is_running(loader); i++) {
        builder.route = &listener->routes[i];
        if (item_is_valid(builder.route))
            add_route(&builder);
    }
    map_free(&builder.target_numbers);
    map_free(&builder.last_of_pattern);
}
