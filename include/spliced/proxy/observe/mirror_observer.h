// Passes a relay's bytes and events to the mirrors and taps that select its connection. Each pair
// of a connection and a sink has one observer, which feeds one mirror flow.
#pragma once

#include "spliced/mirror/mirror.h"
#include "spliced/proxy/connection/connection.h"

// Attaches the mirrors and taps that select the connection. Call it once the server is connected.
void mirror_observer_attach_mirrors(struct connection *connection);

// Attaches a sink at whatever point the streams have reached. Returns 0 or -ENOMEM.
int mirror_observer_attach(struct connection *connection, struct mirror_sink *sink,
                           struct mirror_feeder *feeder, const struct mirror_selection *selection);

// For a connection that was mirrored before an upgrade. Returns an empty flow for the caller to
// load, or NULL when out of memory.
struct sink;
struct mirror_flow *mirror_observer_inherit(struct connection *connection, struct sink *sink);

// Visits the connection's flows, except those of taps.
void mirror_observer_visit(struct connection *connection,
                           void (*visit)(const char *sink, struct mirror_flow *flow,
                                         void *argument),
                           void *argument);

bool mirror_observer_is_attached(struct connection *connection, const struct mirror_sink *sink);

// Does nothing if the sink is not attached to the connection.
void mirror_observer_detach(struct connection *connection, const struct mirror_sink *sink);
