// A file that replaces the server. Every call that touches the file runs on the thread pool, even
// sendfile, so a slow disk never stalls a worker. The worker waits until the client's socket is
// writable, and then gives the pool one turn.
#pragma once

#include "spliced/relay/stream/saved_state.h"

// Copies the path. NULL when out of memory.
struct file_source *file_source_new(struct relay_context *context, struct relay *relay,
                                    const char *path);

// Whether a turn is in progress. Its bytes are not counted yet.
bool file_source_is_busy(const struct file_source *source);

// Whether a turn can start once the client's socket is writable.
bool file_source_wants_turn(const struct file_source *source);
void file_source_take_turn(struct file_source *source);

// Call these only between turns.
void file_source_save(const struct file_source *source, struct saved_file *saved);
void file_source_restore(struct file_source *source, const struct saved_file *saved);

// Closes the client's descriptor too, once no turn is using it.
void file_source_free(struct file_source *source);

// Call after the loop has ended. The pool then cleans up after the turns that are still running.
void file_source_abandon_orphans(struct relay_context *context);
