// The memory of all this process's pipes. The kernel counts a pipe's capacity against its user's
// quota even while it is empty, and past the quota nothing can be spliced. So mirrors get a part of
// the budget, and the relay the rest.
#pragma once

#include "spliced/base/basics.h"

enum pipe_use {
    PIPE_BUFFER,  // holds a mirror's backlog: grows only within a quarter of the budget
    PIPE_SCRATCH, // must match the relay's pipes for tee: grows only within half
};

// Reads the kernel's limits again. Call it as the user that the daemon runs as.
void pipe_budget_refresh(void);

// The most that the relay may ever have, and what mirrors leave it at the moment.
uint64_t pipe_budget_relay_max(void);
uint64_t pipe_budget_relay_now(void);

// The largest size, up to `wanted`, that this user may give one pipe.
uint64_t pipe_budget_largest(uint64_t wanted);

// For the pipes of mirrors. `counted` is what the budget holds for that pipe, at first 0.
// The first gets as near to `wanted` as it may, never shrinks, and returns the capacity, which is 0
// if `fd` is no pipe. The second fails if the pipe holds too much.
size_t pipe_budget_grow(int fd, _Atomic size_t *counted, size_t wanted, enum pipe_use use);
int pipe_budget_shrink_to(int fd, _Atomic size_t *counted, size_t size);
void pipe_budget_release(_Atomic size_t *counted);
