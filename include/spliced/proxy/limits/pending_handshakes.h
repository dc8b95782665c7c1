// The handshakes that are waiting for their clients, on all workers. At a connection limit, the
// oldest is evicted to make room for a new client, so that slow clients cannot keep others out.
#pragma once

#include "spliced/proxy/connection/connection.h"

// Starts zeroed, except for `connection`.
struct pending_handshake {
    struct connection *connection;
    bool is_added;
    // Other workers touch the rest, under the proxy's handshakes_lock.
    struct list in_proxy, in_listener;
    bool is_evicted;
    struct listener *evicted_from; // set if it held a slot under that listener's limit
    struct message notice;         // tells its worker to close it
};

// Call this again once the connection is admitted, since it then holds a listener's slot too.
void pending_handshake_add(struct pending_handshake *handshake);

// Returns whether the connection still has its slot. If not, the caller must close it.
bool pending_handshake_remove(struct pending_handshake *handshake);

// These two evict the oldest handshake, and count a new client in its slot. The limit is then
// exceeded by one until that handshake's worker has closed it. They return -EBUSY if no handshake
// is old enough.

// Evicts only if `take_client` returns 0, since another worker may have taken the same client.
// Returns that function's result.
int evict_oldest_handshake(struct proxy *proxy, int (*take_client)(void *), void *argument);
int evict_oldest_listener_handshake(struct listener *listener);
