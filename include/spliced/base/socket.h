// Opening and setting up stream sockets. All are non-blocking and close on exec.
#pragma once

#include <errno.h>
#include <sys/syscall.h>
#include <sys/types.h>

#include "spliced/base/address.h"
#include "spliced/base/clock.h"

// These return a descriptor or a negative errno.
int socket_open(int family);

// A TCP socket gets SO_REUSEPORT, so that each worker can have its own, and the options of
// socket_prepare_relay. A unix socket's file gets `mode` less the umask. A stale file is replaced,
// but never one that a program listens on.
int socket_listen(const struct address *address, mode_t mode);

// The two steps of socket_listen. socket_start_listening returns 0 on success, and may be repeated.
int socket_bind(const struct address *address, mode_t mode);
int socket_start_listening(int fd);

// Tests whether a TCP address is free. socket_listen cannot tell, because it would share the
// address with a second daemon of the same user. Returns 0 or a negative errno.
int socket_try_bind(const struct address *address);

// Describes a failed bind and its remedy. Returns `error`.
int socket_explain_bind(enum transport transport, const struct address *address, int error,
                        struct failure *failure);

// The inode of a unix socket's file, or 0. socket_file_remove removes the file only if it still has
// that inode.
ino_t socket_file_inode(const struct address *address);
void socket_file_remove(const struct address *address, ino_t inode);

// These two return 0 or a negative errno. `source` may be AF_UNSPEC, for the kernel's choice.
// The kernel's EADDRNOTAVAIL has three causes, which socket_connect tells apart:
//   -EADDRINUSE     no local port is free for this server
//   -EADDRNOTAVAIL  no interface has the address `source`
//   -ENETUNREACH    this machine has no address from which to reach the server
int socket_connect(int fd, const struct endpoint *source, const struct address *address);
int socket_connect_result(int fd);

// Resets the connection, but keeps the socket, which can then connect again. Returns 0 or a
// negative errno.
int socket_disconnect(int fd);

// recv and send, without the C library's check for thread cancellation. That check costs 1% of a
// small request and reply.
static inline ssize_t socket_receive(int fd, void *buffer, size_t max)
{
    return syscall(SYS_recvfrom, (long)fd, buffer, max, 0L, NULL, NULL);
}

// Discards bytes without copying them. TCP only. With recv, sanitizers would report a write to
// address 0.
static inline ssize_t socket_discard(int fd, size_t max)
{
    return syscall(SYS_recvfrom, (long)fd, NULL, max, (long)MSG_TRUNC, NULL, NULL);
}

static inline ssize_t socket_send(int fd, const void *bytes, size_t length)
{
    return syscall(SYS_sendto, (long)fd, bytes, length, (long)MSG_NOSIGNAL, NULL, 0L);
}

// Like socket_send, but TCP holds the bytes back until a later call pushes them.
static inline ssize_t socket_send_corked(int fd, const void *bytes, size_t length)
{
    return syscall(SYS_sendto, (long)fd, bytes, length, (long)(MSG_NOSIGNAL | MSG_MORE), NULL, 0L);
}

// Turns the result of a system call into a count or a negative errno.
static inline ssize_t count_or_errno(ssize_t result)
{
    return result < 0 ? -errno : result;
}

// Whether an error from socket_connect_result came only after the handshake.
bool socket_error_follows_connect(int error);

int socket_set(int fd, int level, int option, int value);

// Lets the socket bind an address that is not this machine's. Returns 0 or a negative errno.
int socket_make_transparent(int fd, int family);

// Sets the options that relaying needs: no Nagle delay, urgent bytes in line, and a reset on close.
// Accepted sockets inherit these and the keepalive from their listening socket.
void socket_prepare_relay(int fd);
void socket_set_keepalive(int fd, nanoseconds idle);
void socket_reset_on_close(int fd, bool resets);

// Limits the kernel's buffer for each direction, which turns autotuning off. For TCP, call it
// before the handshake.
void socket_limit_buffers(int fd, uint64_t size);

// Returns and clears the negative errno that ended the connection, or returns 0.
int socket_take_error(int fd);

// Bytes written that the peer has not acknowledged, and bytes received that we have not read.
size_t socket_unsent(int fd);
size_t socket_unread(int fd);

// The time since a TCP socket last sent data. If it never has, the time since it connected.
nanoseconds socket_time_since_send(int fd);

// The family is AF_UNIX if the address is not available.
struct endpoint socket_local_endpoint(int fd);
