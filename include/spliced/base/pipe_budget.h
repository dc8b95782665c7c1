// A budget for the memory of all pipes in this process. The kernel counts a pipe's capacity against
// its user's quota, even while the pipe is empty. Past the quota, nothing can be spliced. So
// mirrors get a part of the budget, and the relay gets the rest.
#pragma once

#include "spliced/base/basics.h"

enum pipe_use {
    PIPE_BUFFER,  // holds a mirror's backlog: grows only within a quarter of the budget
    PIPE_SCRATCH, // must match the relay's pipes for tee: grows only within half
};

// Reads the kernel's limits again. Call it as the user that the daemon runs as.
void pipe_budget_refresh(void);

// The maximum that the relay may ever use, and what it may use now, given what the mirrors hold.
uint64_t pipe_budget_relay_max(void);
uint64_t pipe_budget_relay_now(void);

// The largest size, up to `wanted`, that this user may give one pipe.
uint64_t pipe_budget_largest(uint64_t wanted);

// The rest is for the pipes of mirrors. `counted` is the pipe's size in the budget, and starts at
// 0.

// Grows the pipe as near to `wanted` as allowed. Returns its capacity, or 0 if `fd` is not a pipe.
size_t pipe_budget_grow(int fd, _Atomic size_t *counted, size_t wanted, enum pipe_use use);

// Returns 0, or a negative errno such as -EBUSY if the pipe holds too much.
int pipe_budget_shrink_to(int fd, _Atomic size_t *counted, size_t size);
void pipe_budget_release(_Atomic size_t *counted);
