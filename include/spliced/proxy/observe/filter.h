// Selects connections. Every field that is set must match. A zeroed filter matches all.
#pragma once

#include "spliced/proxy/connection/connection.h"

struct filter {
    uint64_t id;
    const char *listener, *upstream;
    const char *server;          // a name or an address
    struct server_name_text sni; // a pattern
    bool has_transport, has_client;
    enum transport transport;
    struct cidr client;
    uint16_t client_port;
    uint16_t source_port;     // ours, towards the server
    nanoseconds idle;         // no byte has moved for this long
    nanoseconds moved_within; // some byte has moved within this time
};

// Runs on the connection's worker. It first counts the bytes that `relay kernel` has moved.
bool filter_matches(const struct filter *filter, struct connection *connection, nanoseconds now);

// The same for a connection that has ended. Idle times count up to its end.
struct summary;
bool filter_matches_summary(const struct filter *filter, const struct summary *summary);
