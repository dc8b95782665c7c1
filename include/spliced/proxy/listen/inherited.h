// Listening sockets that systemd passed (socket activation). They are never closed or shut down, so
// one reload can stop using a socket and a later one can use it again.
#pragma once

#include "spliced/base/address.h"

struct inherited_socket {
    int fd;
    char *name;
    bool is_usable; // a listening stream socket, or a UDP socket
    bool is_udp;
    struct address address;
};

struct inherited {
    struct inherited_socket *sockets;
    size_t count;
};

// Reads and clears LISTEN_FDS, LISTEN_PID and LISTEN_FDNAMES. Returns 0 or -ENOMEM.
int inherited_take(struct inherited *inherited);
int inherited_add(struct inherited *inherited, int fd, const char *name, size_t name_length);
void inherited_free(struct inherited *inherited);
