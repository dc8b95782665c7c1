// UDP in the proxy. A datagram takes this way:
//
//   receiver.c       reads a listen socket
//   arrival.c        finds the datagram's session, or admits its client
//   session.c        the life of a session or a request, from its first datagram to its close
//   session_setup.c  routes it, and holds its datagrams until it has a server
//   session_dial.c   gives it a server, and another when that one fails
//   one_way.c        sends a datagram for which nothing is kept
//   server_socket.c  opens the sockets towards servers, and chooses their ports
//
// relay/datagram/ does the reading and sending.
#pragma once

#include "spliced/proxy/worker.h"

// Gives each worker what UDP needs, unless it has that. Returns 0 or -ENOMEM. Main thread only.
int udp_prepare_workers(struct proxy *proxy);

// For a graceful shutdown: from now on, a short silence ends a session.
void udp_worker_drain(struct worker *worker, void *unused);

// Call once the worker has no sessions and no receivers.
void udp_worker_free(struct worker *worker);
