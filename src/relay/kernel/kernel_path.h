// `relay kernel` for one connection. Small messages go from socket to socket in the kernel; what
// the program passes up is relayed as ever, but never ahead of bytes that the kernel still holds.
// For the relay's own use. All but the first need relay_kernel() to be set.
#pragma once

#include "spliced/relay/stream/relay.h"

struct kernel_path;

// After each event: enters the map once it is safe, and hands quiet directions back to the kernel.
void kernel_path_settle(struct relay_context *context, struct relay *relay);

// Counts the redirected bytes that have reached the receiver's socket. Returns whether that is all.
bool kernel_path_catch_up(struct relay *relay, enum side sender);

// Redirected, and not yet known to have reached the receiver's socket.
uint64_t kernel_path_unconfirmed(const struct relay *relay, enum side sender);

// Keeps further bytes out of the kernel's path, until the next kernel_path_settle allows them.
void kernel_path_hold(struct relay *relay);

// After a read: whether its bytes must not be relayed, as the kernel had no memory to trim them.
bool kernel_path_is_damaged(const struct relay *relay, enum side sender);

void kernel_path_note_read(struct relay *relay, enum side sender, size_t length);
void kernel_path_note_written(struct relay *relay, enum side sender, size_t length);

// Whether the end that recv has just reported can be acted on. May find that it was a reset.
bool kernel_path_confirms_end(struct relay *relay, enum side sender, nanoseconds now);

// No event tells when the kernel has caught up, so the direction rests and then tries again.
void kernel_path_wait(struct relay *relay, enum side sender, nanoseconds now);

// The kernel goes on redirecting in between. The second returns NULL if the map, which may be NULL,
// has no such place, or when out of memory.
struct saved_relay;
void kernel_path_save(const struct kernel_path *path, struct saved_relay *saved);
struct kernel_path *kernel_path_restore(struct sockmap *map, const struct saved_relay *saved);

// After the sockets are closed. Takes NULL.
void kernel_path_free(struct kernel_path *path);
