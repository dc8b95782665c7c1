// Making a socket and freeing it is a twentieth of the cost of a short connection. So a worker
// keeps a few whose connections have ended, for a moment, and dials with them again.
//
// Such a socket goes on from its old sequence numbers and stays tied to a link-local interface. So
// it only dials the same server, and only one whose timestamps tell a new SYN from a late one.
#pragma once

#include <ev.h>

#include "spliced/base/address.h"

#define MOST_SPARE_SOCKETS 32U

struct spare_sockets {
    struct ev_loop *loop;
    ev_timer expiry;
    unsigned count;
    struct spare_socket {
        int fd;
        struct address server;
    } sockets[MOST_SPARE_SOCKETS];
};

void spare_sockets_init(struct spare_sockets *spares, struct ev_loop *loop);

// Closes those that it holds. More may be kept afterwards.
void spare_sockets_clear(struct spare_sockets *spares);

// Takes a TCP socket that was never bound, has only the options of socket_prepare_relay, and has
// ended cleanly both ways. What TCP has yet to deliver is delivered. There must be room for it.
void spare_sockets_keep(struct spare_sockets *spares, int fd, const struct address *server);

// A socket that is ready to connect, or -1.
int spare_sockets_take(struct spare_sockets *spares, const struct address *server);
