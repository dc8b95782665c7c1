// Chooses live connections. Every part that is set must hold; a zeroed filter takes all.
#pragma once

#include "spliced/proxy/connection/connection.h"

struct filter {
    uint64_t id;
    const char *listener, *upstream;
    const char *server;          // a name or an address
    struct server_name_text sni; // a pattern
    bool has_client;
    struct cidr client;
    uint16_t client_port;
    uint16_t source_port;     // ours, towards the server
    nanoseconds idle;         // no byte has moved for this long
    nanoseconds moved_within; // some byte has
};

// On the connection's worker. First counts what `relay kernel` has moved for it.
bool filter_matches(const struct filter *filter, struct connection *connection, nanoseconds now);
