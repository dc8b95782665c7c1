// A worker's target for tee(2). tee cannot continue where it stopped, but an empty pipe as large as
// its source takes everything. So this pipe is emptied after each use. It shrinks when idle.
#pragma once

#include <ev.h>

#include "spliced/base/clock.h"
#include "spliced/mirror/pipes.h"

struct scratch_pipe {
    struct pipe_ends ends;
    struct ev_loop *loop;
    ev_timer shrink;
    nanoseconds next_growth;
    bool was_used; // since the timer started
};

#define SCRATCH_PIPE_NONE ((struct scratch_pipe){.ends = PIPE_ENDS_NONE})

// Returns 0 or a negative errno.
int scratch_pipe_open(struct scratch_pipe *scratch, struct ev_loop *loop);
void scratch_pipe_close(struct scratch_pipe *scratch);

// Call it before each use. The budget may leave the pipe smaller than `wanted`.
void scratch_pipe_prepare(struct scratch_pipe *scratch, size_t wanted);
