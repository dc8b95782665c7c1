// What happens to each datagram from a client.
#pragma once

#include "spliced/proxy/udp/receiver.h"
#include "spliced/wire/proxy_header.h"

struct arrival {
    struct receiver *receiver;
    const struct datagram_path *path;
    struct proxy_header origin; // always has the addresses: the path's, if no header names others
    struct bytes header;        // its PROXY header as it came; may be empty
    struct bytes payload;       // without that header
    nanoseconds now;
};

// Passes the datagram to its session, starts a session, sends it one way, or drops it. Returns
// false, and does nothing, if it must wait for a conf or a server. With `must_wait`, that goes for
// any datagram without a session.
bool arrival_dispatch(struct receiver *receiver, const struct datagram_path *path,
                      struct bytes datagram, nanoseconds now, bool must_wait);

// Whether its PROXY header names a port that the listener lacks; see connection_dialled_port.
bool arrival_has_unbound_port(const struct arrival *arrival);

// The number of its target, going by the client's address alone.
unsigned arrival_choose_target(const struct arrival *arrival);
