// Bytes that a shadow's socket has yet to take. Queues draw on a shared allowance of memory.
#pragma once

#include <stdatomic.h>

#include "spliced/base/basics.h"

struct shadow_queue {
    struct shadow_chunk *first, *last; // NULL when it is empty
    size_t length;
    _Atomic size_t *held; // by all queues of the allowance
    size_t max_held;
};

// Adds `length` bytes, which the caller must write at `*room`. Returns 0, -ENOMEM, or -ENOBUFS if
// the allowance is spent.
int shadow_queue_extend(struct shadow_queue *queue, size_t length, void **room);

// Returns how many bytes the socket took, or a negative errno if it failed before it took any.
ssize_t shadow_queue_send(struct shadow_queue *queue, int fd);

void shadow_queue_clear(struct shadow_queue *queue);
