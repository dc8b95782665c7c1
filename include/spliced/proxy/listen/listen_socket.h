// The listening sockets of one address. They are keyed by that address, not by the block that
// names it, so a reload hands them to the new conf and no client is refused in between.
#pragma once

#include "spliced/base/registry.h"
#include "spliced/proxy/listen/acceptor.h"
#include "spliced/proxy/listen/binding.h"

struct listen_socket {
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

void listen_socket_registry_init(struct registry *listen_sockets);

// Finds or binds the port, and counts it as wanted.
int listen_socket_want(struct proxy *proxy, const struct binding *binding,
                       struct listen_socket **listen_socket, struct failure *failure);

// Adds a port that an earlier program opened, with a socket for each worker, or one if it is a unix
// socket. It is not wanted yet. Returns 0 or -ENOMEM.
int listen_socket_adopt(struct proxy *proxy, const struct address *address, ino_t file_inode,
                        const struct socket_access *access, const int *fds);

// A new port that overlaps a live one is only bound until this call.
int listen_socket_listen(struct listen_socket *listen_socket, struct failure *failure);

// Applies a conf's settings to the sockets and their file.
void listen_socket_commit(struct listen_socket *listen_socket, const struct socket_access *access,
                          const struct relay_conf *relay);

static inline bool listen_socket_is_tcp(const struct listen_socket *listen_socket)
{
    return listen_socket->address.any.sa_family != AF_UNIX;
}

// Whether all workers accept from one socket.
static inline bool listen_socket_is_shared(const struct listen_socket *listen_socket)
{
    return listen_socket->is_inherited || !listen_socket_is_tcp(listen_socket);
}
