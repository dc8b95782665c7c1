// Opens UDP sockets and sets their options. All are non-blocking and close on exec.
#pragma once

#include "spliced/base/address.h"

// These two return a descriptor or a negative errno. Only a server's socket reports ICMP errors: on
// a listen socket, one client's error would fail a send to another.
int udp_open_listener(const struct address *address);
int udp_open_to_server(int family);

// Makes a socket from systemd like one from udp_open_listener, apart from its buffers.
void udp_prepare_listener(int fd, const struct address *address);

// Tests whether the address is free; see socket_try_bind. Returns 0 or a negative errno.
int udp_try_bind(const struct address *address);

// Spreads the clients over the `count` sockets that share this one's address. Unlike the kernel's
// own hash, this gives a client the same position on every address, so its session stays with one
// worker when a reload moves a bind to or from the wildcard.
void udp_spread_clients(int fd, int family, unsigned count);

// `size` is a `socket-buffer`, or 0 for large buffers: the kernel does not tune those of UDP.
void udp_size_buffers(int fd, enum side peer, uint64_t size);

// Lets the kernel deliver several datagrams of one sender at once, if it can.
void udp_allow_gro(int fd);
