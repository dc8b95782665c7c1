// Lends pipes and buffers to directions for as long as they have bytes in flight. Each worker has
// a pool, and all pools draw on one budget.
#pragma once

#include <ev.h>

#include "spliced/base/basics.h"
#include "spliced/base/clock.h"
#include "spliced/base/counter.h"
#include "spliced/base/log.h"

// Why a stream was copied though it should have been spliced.
enum pipe_shortage {
    SHORTAGE_BUDGET,
    SHORTAGE_QUOTA,
    SHORTAGE_DESCRIPTORS,
    SHORTAGE_MEMORY,
    SHORTAGE_COUNT,
};

const char *pipe_shortage_word(enum pipe_shortage shortage);

struct pool_budget {
    _Atomic unsigned pipe_size; // as asked of the kernel
    _Atomic unsigned pipe_limit;
    _Atomic unsigned pipes_open;
    _Atomic unsigned idle_limit; // for each pool
    _Atomic size_t buffered_bytes;
    struct log_limit shortage_log;
};

// Holds the bytes that a receiver has not taken yet: either in a pipe, or in memory (`bytes`).
struct pending_buffer {
    struct pending_buffer *next;
    int read_fd, write_fd; // -1 unless it is a pipe
    uint32_t capacity;
    union {
        uint32_t size_asked; // of a pipe
        uint32_t start;      // of a buffer's unsent bytes
    };
    uint8_t bytes[];
};

struct pool {
    struct ev_loop *loop;
    struct pool_budget *budget;
    struct pending_buffer *idle;
    unsigned idle_count;
    unsigned fewest_idle; // since the last trim; the next trim closes this many
    ev_timer trim;
    nanoseconds retry_at; // after the kernel has refused a pipe
    enum pipe_shortage last_shortage;
    struct counter lent, returned;
    struct counter shortages[SHORTAGE_COUNT];
    struct counter shortage_bytes[SHORTAGE_COUNT]; // copied instead
};

// Fits the budget to the kernel's limits for this user. Returns the descriptors it may need.
unsigned pool_budget_set(struct pool_budget *budget, uint64_t pipe_size, unsigned workers,
                         unsigned descriptor_limit);

void pool_init(struct pool *pool, struct ev_loop *loop, struct pool_budget *budget);
void pool_free(struct pool *pool);

// An empty pipe, or NULL if none of a useful size is available.
struct pending_buffer *pool_borrow_pipe(struct pool *pool);

// Lends a pipe that was filled before an upgrade. Closes it and returns NULL when out of memory.
struct pending_buffer *pool_adopt_pipe(struct pool *pool, int read_fd, int write_fd);

// A copy of the bytes, or NULL when out of memory.
struct pending_buffer *pool_borrow_buffer(struct pool *pool, const void *bytes, size_t length);

// How much of `wanted` may be read, given that it may have to wait in a buffer.
size_t pool_read_allowance(const struct pool *pool, size_t wanted);

// A pipe that is not empty is closed, never lent again.
void pool_return(struct pool *pool, struct pending_buffer *buffer, bool is_empty);

static inline bool pending_buffer_is_pipe(const struct pending_buffer *buffer)
{
    return buffer->read_fd >= 0;
}
