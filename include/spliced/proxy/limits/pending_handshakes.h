// The handshakes that wait for their clients, on all workers. At a connection limit the oldest
// makes way for a newcomer, so that clients which dribble cannot keep others out.
#pragma once

#include "spliced/proxy/connection/connection.h"

// Starts zeroed, but for the connection.
struct pending_handshake {
    struct connection *connection;
    bool has_joined;
    // Other workers touch the rest, under the proxy's handshakes_lock.
    struct list in_proxy, in_listener;
    bool must_go;
    struct listener *evicted_from; // if it held one of that listener's places
    struct message notice;
};

// Again once it is admitted, since it then holds one of the listener's places too.
void pending_handshake_add(struct pending_handshake *member);

// Returns false if its place has been given away, and then the caller must close the connection.
bool pending_handshake_remove(struct pending_handshake *member);

// These tell the oldest handshake to go, if it has had a fair time, and count the newcomer in. The
// limit is then passed by one, until that handshake's worker has closed it.

// Evicts only if `take_newcomer` returns 0, since another worker may have taken the same client.
// Returns its result, or -EBUSY if no handshake can go.
int evict_oldest_handshake(struct proxy *proxy, int (*take_newcomer)(void *), void *argument);
bool evict_oldest_listener_handshake(struct listener *listener);
