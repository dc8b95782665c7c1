// Sends datagrams that get no answer. Each is balanced alone, and nothing is kept for its client.
#pragma once

#include "spliced/proxy/udp/udp.h"
#include "spliced/upstream/upstream.h"
#include "spliced/wire/proxy_header.h"

struct listener;

// Queues the datagram for a server of the upstream, and counts it for the listener. `dialled_port`
// is as connection_dialled_port returns it. Returns 0 and the server, which stays valid until the
// next call, or
//   -EAGAIN        the upstream expects to have a server soon
//   -ENOENT        it has none
//   -EHOSTUNREACH  none of its servers can be reached
// or a shortage of ours.
int one_way_send(struct worker *worker, struct listener *listener, struct upstream *upstream,
                 const struct proxy_header *origin, uint16_t dialled_port, struct bytes datagram,
                 struct server **server);
