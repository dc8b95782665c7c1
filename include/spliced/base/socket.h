// Opening and setting up stream sockets. All are non-blocking and close on exec.
#pragma once

#include <sys/syscall.h>
#include <sys/types.h>

#include "spliced/base/address.h"
#include "spliced/base/clock.h"

// These return a descriptor or a negative errno.
int socket_open(int family);

// Several of our sockets may listen on one TCP address, and each is fit to relay. A unix socket's
// file gets `mode` less the umask. It is replaced if it is stale, and never if it is live.
int socket_listen(const struct address *address, mode_t mode);

// The two halves of socket_listen. The second may be repeated.
int socket_bind(const struct address *address, mode_t mode);
int socket_start_listening(int fd);

// Learns whether a TCP address is free, since socket_listen would share it with a second daemon of
// the same user. Returns 0 or a negative errno.
int socket_try_bind(const struct address *address);

// The words for a failed bind, with what to do about it.
int socket_explain_bind(const struct address *address, int error, struct failure *failure);

// The inode of a unix socket's file, or 0. Removal spares a file that another has put there since.
ino_t socket_file_inode(const struct address *address);
void socket_file_remove(const struct address *address, ino_t inode);

// These two return 0 or a negative errno. `source` may be AF_UNSPEC, for the kernel's choice.
// The kernel's EADDRNOTAVAIL has three causes, which socket_connect tells apart:
//   -EADDRINUSE     no local port is free for this server
//   -EADDRNOTAVAIL  no interface has the address `source`
//   -ENETUNREACH    this machine has no address from which to reach the server
int socket_connect(int fd, const struct endpoint *source, const struct address *address);
int socket_connect_result(int fd);

// Ends the connection as a close would that resets, but leaves a socket that can connect again.
// Returns 0 or a negative errno.
int socket_disconnect(int fd);

// recv and send, less the C library's check for a cancelled thread, which costs 1% of an exchange.
static inline ssize_t socket_receive(int fd, void *buffer, size_t max)
{
    return syscall(SYS_recvfrom, (long)fd, buffer, max, 0L, NULL, NULL);
}

// TCP only: drops the bytes without a copy. Sanitizers would take recv to write them at address 0.
static inline ssize_t socket_discard(int fd, size_t max)
{
    return syscall(SYS_recvfrom, (long)fd, NULL, max, (long)MSG_TRUNC, NULL, NULL);
}

static inline ssize_t socket_send(int fd, const void *bytes, size_t length)
{
    return syscall(SYS_sendto, (long)fd, bytes, length, (long)MSG_NOSIGNAL, NULL, 0L);
}

// Whether an error from socket_connect_result came only after the handshake.
bool socket_error_follows_connect(int error);

int socket_set(int fd, int level, int option, int value);

// Lets the socket bind an address that is not this machine's. Returns 0 or a negative errno.
int socket_make_transparent(int fd, int family);

// Makes a TCP socket fit to relay: no Nagle delay, urgent bytes in line, and a reset on close.
// Accepted sockets inherit this and the keepalive from their listening socket.
void socket_prepare_relay(int fd);
void socket_set_keepalive(int fd, nanoseconds idle);
void socket_reset_on_close(int fd, bool resets);

// Caps the kernel's memory for each direction, and ends autotuning. For TCP, before the handshake.
void socket_limit_buffers(int fd, uint64_t size);

// Takes the error that has ended the connection, as a negative errno, or 0.
int socket_take_error(int fd);

// Bytes written that the peer has not acknowledged, and bytes received that we have not read.
size_t socket_unsent(int fd);
size_t socket_unread(int fd);

// How long ago a TCP socket last sent data or, if it never has, was connected.
nanoseconds socket_time_since_send(int fd);

// AF_UNIX if the address cannot be had.
struct endpoint socket_local_endpoint(int fd);
