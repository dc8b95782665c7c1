// The listening sockets of one transport and address, with an acceptor for each worker.
#pragma once

#include "spliced/base/registry.h"
#include "spliced/proxy/listen/acceptor.h"
#include "spliced/proxy/listen/binding.h"

struct listen_socket {
    struct registry_entry entry; // keyed by transport and name
    enum transport transport;
    struct address address;
    ino_t file_inode;            // of a unix socket
    struct socket_access access; // what the conf last asked of that file
    bool is_inherited;           // from systemd
    nanoseconds keepalive;
    uint64_t socket_buffer;
    // The descriptors that it owns: one for each worker for TCP, one for unix, none if inherited.
    unsigned socket_count;
    struct acceptor acceptors[]; // by worker
};

void listen_socket_registry_init(struct registry *listen_sockets);

// Finds or binds the listen socket, and counts it as wanted.
int listen_socket_want(struct proxy *proxy, const struct binding *binding,
                       struct listen_socket **listen_socket, struct failure *failure);

// Adds a listen socket that was opened before an upgrade. `fds` has a descriptor for each worker,
// or just one for a unix socket. No plan wants the socket yet. Returns 0 or -ENOMEM.
int listen_socket_adopt(struct proxy *proxy, enum transport transport,
                        const struct address *address, ino_t file_inode,
                        const struct socket_access *access, const int *fds);

// A new socket that overlaps a live one does not listen until this call.
int listen_socket_listen(struct listen_socket *listen_socket, struct failure *failure);

// Applies a conf's settings to the sockets and their file.
void listen_socket_commit(struct listen_socket *listen_socket, const struct socket_access *access,
                          const struct relay_conf *relay);

// For messages.
struct address_text listen_socket_name(const struct listen_socket *listen_socket);

// Whether they have the same transport and port, and one is the wildcard that covers the other.
static inline bool listen_socket_overlaps(const struct listen_socket *listen_socket,
                                          enum transport transport, const struct address *address)
{
    return listen_socket->transport == transport &&
           address_overlaps(&listen_socket->address, address);
}

static inline bool listen_socket_is_tcp(const struct listen_socket *listen_socket)
{
    return listen_socket->transport == TRANSPORT_TCP;
}

// Whether all workers accept from one socket.
static inline bool listen_socket_is_shared(const struct listen_socket *listen_socket)
{
    return listen_socket->is_inherited || listen_socket->transport == TRANSPORT_UNIX;
}
