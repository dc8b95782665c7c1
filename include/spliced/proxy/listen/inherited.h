// Listening sockets that systemd passed to us. They stay open for the life of the process, so a
// reload can drop one and take it up again, and they are never shut down.
#pragma once

#include "spliced/base/address.h"

struct inherited_socket {
    int fd;
    char *name;
    bool is_usable; // a listening stream socket
    struct address address;
};

struct inherited {
    struct inherited_socket *sockets;
    size_t count;
};

// Reads and clears LISTEN_FDS and its fellows. Returns 0 or -ENOMEM.
int inherited_take(struct inherited *inherited);
int inherited_add(struct inherited *inherited, int fd, const char *name, size_t name_length);
void inherited_free(struct inherited *inherited);
