// Matches a client against a listener's `route` lines. The cost does not grow with the number of
// names in sni= and sni-map=.
#pragma once

#include "spliced/conf/conf.h"

// What is known of a client.
struct route_facts {
    const struct endpoint *client;
    enum protocol protocol;
    const char *server_name; // normalized; may be empty
    struct bytes alpn_list;
};

enum route_stage {
    ROUTE_WITHOUT_TLS, // the listener decrypts nothing
    ROUTE_BEFORE_TLS,  // only a `passthrough` route is final; any other means to decrypt
    ROUTE_AFTER_TLS,
};

// What is known of a stream, besides its route_facts.
struct stream_facts {
    enum route_stage stage;
    struct bytes first_bytes;
    const char *host; // normalized; NULL or empty if there is none
    // What further bytes may yet bring.
    bool awaits_bytes, awaits_host, awaits_tls_hello, awaits_plain_protocol;
};

struct route_decision {
    size_t target; // as from routing_choose
    bool is_passthrough, is_by_prefix;
    bool is_final; // further bytes cannot change it
};

struct route_decision routing_decide(const struct listen_conf *listener,
                                     const struct route_facts *facts,
                                     const struct stream_facts *stream);

// Whether the route for this client could depend on the first bytes that it sends.
bool routing_needs_bytes(const struct listen_conf *listener, const struct endpoint *client);

// Returns a target's number for listen_target. That is TARGET_TO if no route matches.
size_t routing_choose(const struct listen_conf *listener, const struct route_facts *facts);

// Calls `visit` with the number of each target that a TLS client may reach with this name or
// pattern, once it is decrypted.
typedef void target_visitor(size_t target, void *argument);
void routing_visit_targets(const struct listen_conf *listener, const char *name,
                           target_visitor *visit, void *argument);

// Returns one of the tables whose keys are the SNI patterns of the routes and their maps, or NULL
// past the last table.
const struct map *routing_patterns(const struct listen_conf *listener, size_t index);
