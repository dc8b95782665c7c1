// A file in the server's place. Whatever touches the file runs on the thread pool, sendfile too, so
// a cold disk stalls no worker. The worker waits for the socket and hands out one turn at a time.
// For the relay's own use.
#pragma once

#include "spliced/relay/stream/relay.h"

// Copies the path. NULL when out of memory.
struct file_source *file_source_new(struct relay_context *context, struct relay *relay,
                                    const char *path);

// Whether a turn is under way, whose bytes are not counted yet.
bool file_source_is_busy(const struct file_source *source);

// Whether a turn can start once the client's socket is writable.
bool file_source_wants_turn(const struct file_source *source);
void file_source_take_turn(struct file_source *source);

// Between turns.
struct saved_file;
void file_source_save(const struct file_source *source, struct saved_file *saved);
void file_source_restore(struct file_source *source, const struct saved_file *saved);

// Closes the client's descriptor too, once no turn is using it.
void file_source_free(struct file_source *source);

// Once the loop has ended: leaves it to the pool to clean up after turns that still run.
void file_source_abandon_orphans(struct relay_context *context);
