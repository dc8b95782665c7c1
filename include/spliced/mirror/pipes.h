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

// Gets as near to `wanted` as the budget allows, never shrinks, and returns the capacity.
size_t pipe_ends_grow(struct pipe_ends *ends, size_t wanted, enum pipe_use use);

// Gives all but one page back to the budget, unless the pipe holds more.
void pipe_ends_shrink(struct pipe_ends *ends);

// Grows a pipe outside the budget, as far as the user's quota allows: for one that we are leaving.
size_t pipe_grow(int fd, size_t wanted);

// Moves up to `length` bytes between pipes without touching them. Returns how many.
size_t pipe_move(int from_fd, int to_fd, size_t length);

// Takes out bytes that the pipe is known to hold.
void pipe_take(int fd, void *bytes, size_t length);

// Opens /dev/null for pipe_discard, or returns -1, with which that merely costs a copy.
int pipe_open_drain(void);

// Throws away `length` bytes, or all that there are.
void pipe_discard(int fd, int drain_fd, size_t length);
