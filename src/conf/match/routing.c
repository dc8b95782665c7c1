// A name is looked up as itself, and then as each wider pattern. The earliest `route` line that
// matches wins. Within one sni-map the most specific pattern wins, because it is looked up first.
#include "spliced/conf/match/routing.h"

#include "conf/match/routing_table.h"

static bool matches_client(const struct route_conf *route, const struct endpoint *client)
{
    return !route->has_client || cidr_contains(&route->client, client);
}

// A route's conditions together give the lowest of their results.
enum match {
    MATCH_NO,
    MATCH_UNKNOWN, // further bytes decide
    MATCH_YES,
};

struct query {
    const struct route_facts *facts;
    const struct stream_facts *stream;
};

static enum match match_of(bool is_met, bool is_awaited)
{
    if (is_met)
        return MATCH_YES;
    return is_awaited ? MATCH_UNKNOWN : MATCH_NO;
}

static bool applies_at(const struct route_conf *route, enum route_stage stage)
{
    if (route->is_passthrough)
        return stage != ROUTE_AFTER_TLS;
    return stage != ROUTE_BEFORE_TLS ||
           !(route_reads_content(route) || route_wants_plain_protocol(route));
}

static enum match match_protocol(const struct route_conf *route, struct query query)
{
    return match_of(!route->has_protocol || route->protocol == query.facts->protocol,
                    route->protocol == PROTOCOL_TLS ? query.stream->awaits_tls_hello
                                                    : query.stream->awaits_plain_protocol);
}

static enum match match_prefix(struct bytes prefix, const struct stream_facts *stream)
{
    size_t length = MIN(prefix.length, stream->first_bytes.length);
    if (length && memcmp(prefix.data, stream->first_bytes.data, length) != 0)
        return MATCH_NO;
    return match_of(length == prefix.length, stream->awaits_bytes);
}

static enum match match(const struct route_conf *route, struct query query)
{
    const struct stream_facts *stream = query.stream;
    if (!applies_at(route, stream->stage) || !matches_client(route, query.facts->client))
        return MATCH_NO;
    enum match results[] = {
        match_protocol(route, query),
        match_of(!route->alpn.length || alpn_list_has(query.facts->alpn_list, route->alpn),
                 stream->awaits_tls_hello),
        match_of(!route->host || (stream->host && server_name_matches(route->host, stream->host)),
                 stream->awaits_host),
        match_prefix(route->prefix, stream),
    };
    enum match lowest = MATCH_YES;
    for (size_t i = 0; i < ARRAY_LENGTH(results); i++)
        lowest = MIN(lowest, results[i]);
    return lowest;
}

// If `route` is NULL, the target is the listener's `to`.
struct choice {
    const struct route_conf *route;
    size_t target;
};

static bool comes_before(const struct route_conf *route, struct choice choice)
{
    return !choice.route || route < choice.route;
}

static struct choice earlier_rule(const struct route_rule *rule, struct query query,
                                  struct choice best)
{
    for (; rule && comes_before(rule->route, best); rule = rule->next)
        if (match(rule->route, query) != MATCH_NO)
            return (struct choice){rule->route, rule->target};
    return best;
}

static struct choice earlier_map(const struct routing *routing, const char *pattern,
                                 struct query query, struct choice best)
{
    for (size_t i = 0; i < routing->map_count && comes_before(routing->maps[i].route, best); i++) {
        const struct map_route *use = &routing->maps[i];
        const struct sni_map_line *line = map_get(&use->map->by_pattern, pattern);
        if (line && match(use->route, query) != MATCH_NO)
            return (struct choice){use->route, use->targets[line->target]};
    }
    return best;
}

// The first route that matches, or still may.
static struct choice choose(const struct routing *routing, struct query query)
{
    struct choice best = {NULL, TARGET_TO};
    if (!routing)
        return best;
    struct server_name_text pattern;
    memcpy(pattern.text, query.facts->server_name, strlen(query.facts->server_name) + 1);
    for (bool has_more = pattern.text[0]; has_more; has_more = server_name_widen(&pattern)) {
        best = earlier_rule(map_get(&routing->by_pattern, pattern.text), query, best);
        best = earlier_map(routing, pattern.text, query, best);
    }
    return earlier_rule(routing->without_pattern, query, best);
}

size_t routing_choose(const struct listen_conf *listener, const struct route_facts *facts)
{
    return choose(listener->routing, (struct query){facts, &(struct stream_facts){0}}).target;
}

static void visit_earlier_rules(const struct route_rule *rule, struct choice last,
                                target_visitor *visit, void *argument)
{
    for (; rule && comes_before(rule->route, last); rule = rule->next)
        if (!rule->route->is_passthrough)
            visit(rule->target, argument);
}

static void visit_earlier_maps(const struct routing *routing, const char *pattern,
                               struct choice last, target_visitor *visit, void *argument)
{
    for (size_t i = 0; i < routing->map_count && comes_before(routing->maps[i].route, last); i++) {
        const struct sni_map_line *line = map_get(&routing->maps[i].map->by_pattern, pattern);
        if (line && !routing->maps[i].route->is_passthrough)
            visit(routing->maps[i].targets[line->target], argument);
    }
}

void routing_visit_targets(const struct listen_conf *listener, const char *name,
                           target_visitor *visit, void *argument)
{
    const struct routing *routing = listener->routing;
    // A route that matches a client with no IP address and no ALPN matches every TLS client with
    // this name, so later routes cannot be reached.
    struct route_facts facts = {&(struct endpoint){.family = AF_UNIX}, PROTOCOL_TLS, name, {0}};
    struct choice last =
        choose(routing, (struct query){&facts, &(struct stream_facts){.stage = ROUTE_AFTER_TLS}});
    visit(last.target, argument);
    if (!routing)
        return;
    struct server_name_text pattern;
    memcpy(pattern.text, name, strlen(name) + 1);
    for (bool has_more = name[0]; has_more; has_more = server_name_widen(&pattern)) {
        visit_earlier_rules(map_get(&routing->by_pattern, pattern.text), last, visit, argument);
        visit_earlier_maps(routing, pattern.text, last, visit, argument);
    }
    visit_earlier_rules(routing->without_pattern, last, visit, argument);
}

const struct map *routing_patterns(const struct listen_conf *listener, size_t index)
{
    const struct routing *routing = listener->routing;
    if (!routing || index > routing->map_count)
        return NULL;
    return index == 0 ? &routing->by_pattern : &routing->maps[index - 1].map->by_pattern;
}

// Whether a route that needs the client's server name comes before `choice`.
static bool has_earlier_named_route(const struct listen_conf *listener,
                                    const struct endpoint *client, struct choice choice)
{
    const struct routing *routing = listener->routing;
    if (!routing)
        return false;
    uint32_t line = prefix_tree_find(&routing->by_name_and_client, client);
    return (routing->first_by_name && comes_before(routing->first_by_name, choice)) ||
           (line != NO_RULE && comes_before(&listener->routes[line], choice));
}

struct route_decision routing_decide(const struct listen_conf *listener,
                                     const struct route_facts *facts,
                                     const struct stream_facts *stream)
{
    struct query query = {facts, stream};
    struct choice choice = choose(listener->routing, query);
    return (struct route_decision){
        .target = choice.target,
        .is_passthrough = choice.route && choice.route->is_passthrough,
        .is_by_prefix = choice.route && choice.route->prefix.length,
        .is_final =
            (!choice.route || match(choice.route, query) == MATCH_YES) &&
            !(stream->awaits_tls_hello && has_earlier_named_route(listener, facts->client, choice)),
    };
}

bool routing_needs_bytes(const struct listen_conf *listener, const struct endpoint *client)
{
    struct route_facts facts = {client, PROTOCOL_OTHER, "", {0}};
    struct stream_facts silent = {.awaits_bytes = true,
                                  .awaits_host = true,
                                  .awaits_tls_hello = true,
                                  .awaits_plain_protocol = true};
    return !routing_decide(listener, &facts, &silent).is_final;
}

void routing_free(struct routing *routing)
{
    if (routing)
        map_free(&routing->by_pattern);
}
