// A remote connection is the daemon's record of one that a finisher relays. It has no sockets. It
// holds that connection's slot under each limit, shows in listings and counts, and ends when the
// finisher reports the end.
#pragma once

#include "spliced/proxy/connection/saved.h"
#include "upgrade/finisher/queueing.h"

// All remote connections belong to this worker.
#define REMOTE_WORKER 0

struct remote_connection {
    struct connection connection;
    struct traffic_view traffic; // as last reported; it owns its `server_name`
    struct diagnosis diagnosis;  // as last reported
    struct relay_observer *observers;
    struct remote_queue queue;

    // Its finisher sets these. connection_close only calls `ask_to_close`.
    struct finisher *finisher;
    unsigned pid;
    void (*ask_to_close)(struct remote_connection *remote, enum close_reason reason);
    char key[24]; // its id in decimal, in the finisher's map
};

// NULL for another kind.
struct remote_connection *remote_connection_of(const struct connection *connection);

// NULL when out of memory.
struct remote_connection *remote_connection_new(struct proxy *proxy,
                                                struct listener_settings *settings,
                                                const struct saved_connection *saved);

// Takes in a report, and counts what has happened since the last one.
void remote_connection_update(struct remote_connection *remote,
                              const struct saved_connection *report);

// Once the finisher has closed the connection, or is gone. Frees it.
void remote_connection_end(struct remote_connection *remote, enum close_reason reason);
