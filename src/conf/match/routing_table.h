// The lookup tables that routing_compile.c builds from `route` lines, and routing.c searches.
#pragma once

#include "conf/match/prefix_tree.h"
#include "conf/match/sni_map.h"

// A `route` line without a map.
struct route_rule {
    struct route_rule *next; // with the same pattern, in written order
    const struct route_conf *route;
    size_t target;
};

// A `route` line with a map.
struct map_route {
    const struct route_conf *route;
    const struct sni_map *map;
    size_t *targets; // the listener's number for each of the map's targets
};

struct routing {
    struct map by_pattern;  // pattern -> its first route_rule
    struct map_route *maps; // in written order
    size_t map_count;
    struct route_rule *without_pattern;
    const struct route_conf *first_by_name; // the first route with sni= or sni-map=, and no client=
    struct prefix_tree by_name_and_client;  // the routes with both: network -> the route's index
};

// Builds `listener->routing`, and warns of routes that can never match.
void routing_compile(struct loader *loader, struct listen_conf *listener);
void routing_free(struct routing *routing); // accepts NULL
