// The listening sockets of one address. They are keyed by that address, not by the block that
// names it, so a reload hands them to the new conf and no client is refused in between.
#pragma once

#include "spliced/base/registry.h"
#include "spliced/proxy/acceptor.h"
#include "spliced/proxy/binding.h"

struct port {
    struct registry_entry entry; // keyed by the address as text
    struct address address;
    ino_t file_inode;            // of a unix socket
    struct socket_access access; // what the conf last asked of that file
    bool is_inherited;
    nanoseconds keepalive;
    uint64_t socket_buffer;
    // How many we opened: for TCP one for each worker. They share a unix or inherited socket.
    unsigned socket_count;
    struct acceptor acceptors[]; // by worker
};

void port_registry_init(struct registry *ports);

// Finds or binds the port, and counts it as wanted.
int port_want(struct proxy *proxy, const struct binding *binding, struct port **port,
              struct failure *failure);

// Adds a port that an earlier program opened, with a socket for each worker, or one if it is a unix
// socket. It is not wanted yet. Returns 0 or -ENOMEM.
int port_adopt(struct proxy *proxy, const struct address *address, ino_t file_inode,
               const struct socket_access *access, const int *fds);

// A new port that overlaps a live one is only bound until this call.
int port_listen(struct port *port, struct failure *failure);

// Applies a conf's settings to the sockets and their file.
void port_commit(struct port *port, const struct socket_access *access,
                 const struct relay_conf *relay);

static inline bool port_is_tcp(const struct port *port)
{
    return port->address.any.sa_family != AF_UNIX;
}

// Whether all workers accept from one socket.
static inline bool port_is_shared(const struct port *port)
{
    return port->is_inherited || !port_is_tcp(port);
}
