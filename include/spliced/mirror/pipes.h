// The mirror's own pipes. None of them ever blocks.
#pragma once

#include "spliced/base/pipe_budget.h"

struct pipe_ends {
    int read_fd, write_fd;
    _Atomic size_t capacity; // as the budget has counted it
};

#define PIPE_ENDS_NONE ((struct pipe_ends){.read_fd = -1, .write_fd = -1})

// Returns 0 or a negative errno.
int pipe_ends_open(struct pipe_ends *ends);
void pipe_ends_close(struct pipe_ends *ends);

// Grows the pipe towards `wanted`, as far as the budget allows. Returns the capacity.
size_t pipe_ends_grow(struct pipe_ends *ends, size_t wanted, enum pipe_use use);

// Shrinks the pipe to one page, unless it holds more than that.
void pipe_ends_shrink(struct pipe_ends *ends);

// Grows a pipe that we are about to close. Ignores the budget, but not the user's quota.
size_t pipe_grow(int fd, size_t wanted);

// Moves up to `length` bytes between pipes without copying them. Returns how many.
size_t pipe_move(int from_fd, int to_fd, size_t length);

// Reads bytes that the pipe is known to hold.
void pipe_take(int fd, void *bytes, size_t length);

// Opens /dev/null for pipe_discard. Returns the descriptor or a negative errno.
int pipe_open_null(void);

// Discards up to `length` bytes. With a negative `null_fd` that costs a copy.
void pipe_discard(int fd, int null_fd, size_t length);
