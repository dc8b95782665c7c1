// `relay kernel` for one connection; kernel_path.c explains how it works. Functions that take a
// relay need relay->extra, and all but kernel_path_settle need relay->extra->kernel.
#pragma once

#include "spliced/relay/stream/saved_state.h"

struct kernel_path;

// Call after each event. Enters the map once that is safe, and returns quiet directions to the
// kernel.
void kernel_path_settle(struct relay_context *context, struct relay *relay);

// Counts the redirected bytes that have reached the receiver's socket. Returns whether all have.
bool kernel_path_catch_up(struct relay *relay, enum side sender);

// Bytes that were redirected, and are not yet known to have reached the receiver's socket.
uint64_t kernel_path_unconfirmed(const struct relay *relay, enum side sender);

// Stops redirects until the next kernel_path_settle allows them again.
void kernel_path_hold(struct relay *relay);

// Takes the result of a read, and returns the result to act on: the count, 0 once the end is
// certain, or else -EAGAIN. May mark the sender as failed, or close its gate.
ssize_t kernel_path_check_read(struct relay *relay, enum side sender, ssize_t result,
                               bool is_first_read, nanoseconds now);
void kernel_path_note_read(struct relay *relay, enum side sender, size_t length);

// Returns 0 if a send cannot overtake redirected bytes. Else closes the gate and returns -EAGAIN.
int kernel_path_prepare_send(struct relay *relay, enum side sender, nanoseconds now);
void kernel_path_note_written(struct relay *relay, enum side sender, size_t length);

// The kernel keeps redirecting between a save and the restore. The restore returns NULL if `map` is
// NULL or lacks the saved pair, or when out of memory.
void kernel_path_save(const struct kernel_path *path, struct saved_relay *saved);
struct kernel_path *kernel_path_restore(struct sockmap *map, const struct saved_relay *saved);

// Call after the sockets are closed. Takes NULL.
void kernel_path_free(struct kernel_path *path);
