// A listener's `route` lines, made quick to ask: the cost does not grow with the number of names.
#pragma once

#include "spliced/conf/conf.h"
#include "spliced/conf/match/prefix_tree.h"
#include "spliced/conf/match/sni_map.h"

// What is known of a client.
struct route_facts {
    const struct endpoint *client;
    enum protocol protocol;
    const char *server_name; // normalized; may be empty
    struct bytes alpn_list;
};

// Whether the choice for this client could depend on what it sends.
bool routing_needs_bytes(const struct listen_conf *listener, const struct endpoint *client);

// The number of the target, as listen_target takes it. TARGET_TO if no route matches.
size_t routing_choose(const struct listen_conf *listener, const struct route_facts *facts);

// Gives the number of each target that a TLS client may reach with this name or pattern.
typedef void target_visitor(size_t target, void *argument);
void routing_visit_targets(const struct listen_conf *listener, const char *name,
                           target_visitor *visit, void *argument);

// Their keys are the names and wildcards of the routes and their maps. NULL past the last.
const struct map *routing_patterns(const struct listen_conf *listener, size_t index);

// The rest is for the conf layer.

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
    size_t *targets; // the listener's number for each of the map's
};

struct routing {
    struct map by_pattern;  // to the first rule
    struct map_route *maps; // in written order
    size_t map_count;
    struct route_rule *without_pattern;
    const struct route_conf *first_by_name; // the first for any client that asks for a name
    struct prefix_tree by_name_and_client;  // to the number of the line
};

struct loader;
void routing_compile(struct loader *loader, struct listen_conf *listener);
void routing_free(struct routing *routing); // takes NULL
