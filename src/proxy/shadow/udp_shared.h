// The sockets that the shadows of requests and one-way datagrams share. A socket for each datagram
// would cost more than relaying the real one, and would take ports that real requests need.
#pragma once

#include "proxy/shadow/udp_socket.h"

// How often shared_sockets_sweep must run.
#define SHADOW_SWEEP_PERIOD (250 * MILLISECOND)

// Queues the datagram for the server that `request` was granted. Fails like shadow_socket_open.
int shared_sockets_send(struct worker *worker, struct shadow_stats *stats,
                        const struct server_request *request, const struct proxy_header *origin,
                        uint16_t dialled_port, struct bytes datagram);

// Counts what each socket has sent, and closes those that have long been unused.
void shared_sockets_sweep(struct worker *worker);

void shared_sockets_close(struct worker *worker);
