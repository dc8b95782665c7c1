// A name is looked up as itself, and then as each wider pattern. The earliest `route` line that
// matches wins. Within one sni-map the most specific pattern wins, because it is looked up first.
#include "spliced/conf/match/routing.h"

#include "conf/match/routing_table.h"

static bool matches_client(const struct route_conf *route, const struct endpoint *client)
{
    return !route->has_client || cidr_contains(&route->client, client);
}

static bool matches(const struct route_conf *route, const struct route_facts *facts)
{
    return matches_client(route, facts->client) &&
           (!route->has_protocol || route->protocol == facts->protocol) &&
           (!route->alpn.length || alpn_list_has(facts->alpn_list, route->alpn));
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

static struct choice earlier_rule(const struct route_rule *rule, const struct route_facts *facts,
                                  struct choice best)
{
    for (; rule && comes_before(rule->route, best); rule = rule->next)
        if (matches(rule->route, facts))
            return (struct choice){rule->route, rule->target};
    return best;
}

static struct choice earlier_map(const struct routing *routing, const char *pattern,
                                 const struct route_facts *facts, struct choice best)
{
    for (size_t i = 0; i < routing->map_count && comes_before(routing->maps[i].route, best); i++) {
        const struct map_route *use = &routing->maps[i];
        const struct sni_map_line *line = map_get(&use->map->by_pattern, pattern);
        if (line && matches(use->route, facts))
            return (struct choice){use->route, use->targets[line->target]};
    }
    return best;
}

static struct choice choose(const struct routing *routing, const struct route_facts *facts)
{
    struct choice best = {NULL, TARGET_TO};
    if (!routing)
        return best;
    struct server_name_text pattern;
    memcpy(pattern.text, facts->server_name, strlen(facts->server_name) + 1);
    for (bool has_more = pattern.text[0]; has_more; has_more = server_name_widen(&pattern)) {
        best = earlier_rule(map_get(&routing->by_pattern, pattern.text), facts, best);
        best = earlier_map(routing, pattern.text, facts, best);
    }
    return earlier_rule(routing->without_pattern, facts, best);
}

size_t routing_choose(const struct listen_conf *listener, const struct route_facts *facts)
{
    return choose(listener->routing, facts).target;
}

static void visit_earlier_rules(const struct route_rule *rule, struct choice last,
                                target_visitor *visit, void *argument)
{
    for (; rule && comes_before(rule->route, last); rule = rule->next)
        visit(rule->target, argument);
}

static void visit_earlier_maps(const struct routing *routing, const char *pattern,
                               struct choice last, target_visitor *visit, void *argument)
{
    for (size_t i = 0; i < routing->map_count && comes_before(routing->maps[i].route, last); i++) {
        const struct sni_map_line *line = map_get(&routing->maps[i].map->by_pattern, pattern);
        if (line)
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
    struct choice last = choose(routing, &facts);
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

static const struct route_conf *first_for(const struct route_rule *rule,
                                          const struct endpoint *client)
{
    while (rule && !matches_client(rule->route, client))
        rule = rule->next;
    return rule ? rule->route : NULL;
}

bool routing_needs_bytes(const struct listen_conf *listener, const struct endpoint *client)
{
    const struct routing *routing = listener->routing;
    if (!routing)
        return false;
    const struct route_conf *plain = first_for(routing->without_pattern, client);
    uint32_t line = prefix_tree_find(&routing->by_name_and_client, client);
    const struct route_conf *named[] = {routing->first_by_name,
                                        line == NO_RULE ? NULL : &listener->routes[line]};
    for (size_t i = 0; i < ARRAY_LENGTH(named); i++)
        if (named[i] && (!plain || named[i] < plain))
            return true;
    return plain && (plain->has_protocol || plain->alpn.length);
}

void routing_free(struct routing *routing)
{
    if (routing)
        map_free(&routing->by_pattern);
}
