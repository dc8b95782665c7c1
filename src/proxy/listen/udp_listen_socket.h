// For listen_socket.c, which calls these for a UDP socket. Those that return an int return 0 or a
// negative errno.
#pragma once

#include "spliced/proxy/listen/listen_socket.h"

// For sockets that exist already, or none yet if `fds` is NULL. `owner` chooses the worker that
// reads a shared one.
int udp_listen_socket_add_receivers(struct proxy *proxy, struct listen_socket *listen_socket,
                                    unsigned owner, const int *fds);

// A UDP socket takes traffic as soon as it is bound, so these are two steps. Binding may be
// repeated.
int udp_listen_socket_open(struct proxy *proxy, struct listen_socket *listen_socket);
int udp_listen_socket_bind(struct listen_socket *listen_socket);

void udp_listen_socket_set_buffers(struct listen_socket *listen_socket, uint64_t size);
void udp_listen_socket_serve(struct listen_socket *listen_socket, struct worker *worker,
                             struct listener_settings *settings);

// Sends the traffic of an unwanted socket to the wildcard that replaces it, if one does. Every
// worker must have done this before any stops the socket.
void udp_listen_socket_yield(struct listen_socket *listen_socket, struct worker *worker);
void udp_listen_socket_stop(struct listen_socket *listen_socket, struct worker *worker);
