// Bytes that a shadow's socket has not taken yet. Queues share a memory limit, `buffer=`.
#pragma once

#include <stdatomic.h>

#include "spliced/base/basics.h"

struct shadow_queue {
    struct shadow_chunk *first, *last; // NULL when it is empty
    size_t length;
    _Atomic size_t *held; // by all queues that share the limit
    size_t max_held;
};

// Adds `length` bytes, which the caller must write at `*room`. Returns 0, -ENOMEM, or -ENOBUFS at
// the limit.
int shadow_queue_extend(struct shadow_queue *queue, size_t length, void **room);

// Returns how many bytes the socket took, or a negative errno if it failed before it took any.
ssize_t shadow_queue_send(struct shadow_queue *queue, int fd);

void shadow_queue_clear(struct shadow_queue *queue);
