// The listening sockets of one transport and address, with an acceptor for each worker or, for UDP,
// a receiver for each socket.
#pragma once

#include "spliced/base/registry.h"
#include "spliced/proxy/listen/acceptor.h"
#include "spliced/proxy/listen/binding.h"
#include "spliced/proxy/udp/receiver.h"

struct listen_socket {
    struct registry_entry entry; // keyed by transport and name
    struct list port_node;       // in the proxy's listen_sockets_by_port
    size_t listener;             // an index into the listeners of the conf that last wanted it
    enum transport transport;
    struct address address;
    ino_t file_inode;            // of a unix socket
    struct socket_access access; // what the conf last asked of that file
    bool is_inherited;           // from systemd
    bool is_shared;              // there is one socket for all workers
    bool is_unbound;             // a UDP socket that does not take traffic yet
    nanoseconds keepalive;
    uint64_t socket_buffer;
    // The descriptors that it owns: one for each worker, one if shared, none if inherited.
    unsigned socket_count;
    unsigned receiver_count;
    struct receiver *receivers;
    struct acceptor acceptors[]; // by worker; none for UDP
};

void listen_socket_registry_init(struct proxy *proxy);

// A short list that includes every listen socket with this address's port, linked by `port_node`.
struct list *listen_sockets_near(struct proxy *proxy, const struct address *address);

// How many descriptors listen_socket_want would open.
unsigned listen_socket_cost(const struct proxy *proxy, const struct binding *binding);

// Finds or binds the listen socket, and counts it as wanted.
int listen_socket_want(struct proxy *proxy, const struct binding *binding,
                       struct listen_socket **listen_socket, struct failure *failure);

// Adds a listen socket that was opened before an upgrade. `fds` has a descriptor for each worker,
// or just one if it is shared. No plan wants the socket yet. Returns 0 or -ENOMEM.
int listen_socket_adopt(struct proxy *proxy, enum transport transport,
                        const struct address *address, ino_t file_inode,
                        const struct socket_access *access, bool is_shared, const int *fds);

// The same for UDP. Returns NULL when out of memory.
struct udp_adoption {
    const struct address *address;
    bool is_shared, is_inherited;
    unsigned owner; // the worker that reads a shared socket
    const int *fds;
};
struct listen_socket *listen_socket_adopt_udp(struct proxy *proxy,
                                              const struct udp_adoption *adoption);

// A UDP socket's name, which outlasts an upgrade, and the way back from it. The second returns NULL
// if there is no such socket.
const char *listen_socket_udp_name(const struct listen_socket *listen_socket);
struct receiver *listen_socket_find_receiver(struct proxy *proxy, const char *name,
                                             unsigned worker);

// Runs on the worker. New clients get `settings`, which the caller keeps alive.
void listen_socket_serve(struct listen_socket *listen_socket, struct worker *worker,
                         struct listener_settings *settings);

// Closes those that no plan wants, after serving the clients that are waiting. A UDP socket stays
// open while it has sessions, and a later sweep closes it.
void listen_sockets_close_unwanted(struct proxy *proxy);

// A removed UDP bind stays open for its sessions, but a worker that has none no longer watches its
// socket. This drops and counts what has arrived there.
void listen_sockets_empty_unwanted(struct proxy *proxy);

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

static inline int listen_socket_fd(const struct listen_socket *listen_socket, unsigned index)
{
    return listen_socket->transport == TRANSPORT_UDP ? listen_socket->receivers[index].socket.io.fd
                                                     : listen_socket->acceptors[index].readable.fd;
}

static inline bool listen_socket_is_tcp(const struct listen_socket *listen_socket)
{
    return listen_socket->transport == TRANSPORT_TCP;
}
