// Joins a connection's relay to the mirrors and taps that select it.
#pragma once

#include "spliced/mirror/mirror.h"
#include "spliced/proxy/connection/connection.h"

// Once the server is connected.
void mirror_observer_attach_mirrors(struct connection *connection);

// Joins a connection at whatever point its streams have reached. Returns 0 or -ENOMEM.
int mirror_observer_attach(struct connection *connection, struct mirror_sink *sink,
                           struct mirror_feeder *feeder, const struct mirror_selection *selection);

// Joins a connection that an earlier program mirrored, by a flow that is yet to be loaded. NULL
// when out of memory.
struct sink;
struct mirror_flow *mirror_observer_inherit(struct connection *connection, struct sink *sink);

// Each flow of the connection that goes to a sink of a conf.
void mirror_observer_visit(struct connection *connection,
                           void (*visit)(const char *sink, struct mirror_flow *flow,
                                         void *argument),
                           void *argument);

bool mirror_observer_is_attached(struct connection *connection, const struct mirror_sink *sink);

// Does nothing if the sink does not watch the connection.
void mirror_observer_detach(struct connection *connection, const struct mirror_sink *sink);
