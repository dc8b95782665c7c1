// `mirror recent`: passes a connection's bytes to its listener's tail store.
#pragma once

#include "spliced/proxy/connection/connection.h"

// Makes, replaces or drops each listener's store, as the proxy's conf asks. A new store also serves
// the connections that are open.
void tail_stores_commit(struct proxy *proxy);

// Does nothing if the connection cannot be observed, or is already. `slot` is as for
// tail_store_use.
void tail_observer_attach(struct connection *connection, uint32_t slot);

// Returns false if the connection has no such observer.
bool tail_observer_slot(struct connection *connection, uint32_t *slot);
