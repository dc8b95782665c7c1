// A worker's pipe that is empty between uses, so that tee can fill it whole. It is large only while
// it has work.
#pragma once

#include <ev.h>

#include "spliced/base/clock.h"
#include "spliced/mirror/pipes.h"

struct scratch_pipe {
    struct pipe_ends ends;
    struct ev_loop *loop;
    ev_timer shrink;
    nanoseconds next_growth;
    bool has_worked; // since the timer started
};

#define SCRATCH_PIPE_NONE ((struct scratch_pipe){.ends = PIPE_ENDS_NONE})

// Returns 0 or a negative errno.
int scratch_pipe_open(struct scratch_pipe *scratch, struct ev_loop *loop);
void scratch_pipe_close(struct scratch_pipe *scratch);

// Before each use. The budget may leave it smaller than `wanted`.
void scratch_pipe_prepare(struct scratch_pipe *scratch, size_t wanted);
