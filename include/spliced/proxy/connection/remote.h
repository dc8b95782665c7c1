// Stands in for a connection that another process relays. It has no sockets, but holds the
// connection's place under each limit, shows in listings and counts, and ends when that one does.
#pragma once

#include "spliced/proxy/connection/connection.h"
#include "spliced/upstream/upstream.h"

struct remote_connection {
    struct connection connection; // counts as relaying
    enum connection_state state;
    bool has_tls[2], is_offloaded[2], has_shaken_hands[2]; // by side
    struct endpoint source;

    // In the place of a connection that waits for a server.
    bool is_queued, is_answered;
    struct upstream *queue; // where the claim was made, until it is withdrawn
    struct server_request request;

    // While this is set, connection_close calls it and does no more.
    void (*pass_on_close)(struct remote_connection *remote, enum close_reason reason);
    struct finisher *finisher;
    char key[24]; // among its stand-ins
};

// NULL for a connection of our own.
static inline struct remote_connection *remote_connection_of(const struct connection *connection)
{
    return connection->is_remote ? CONTAINER_OF(connection, struct remote_connection, connection)
                                 : NULL;
}
