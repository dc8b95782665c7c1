#include "spliced/mirror/scratch.h"

#include "spliced/base/timer.h"

#define IDLE_SIZE (64 * KIB)
#define SHRINK_PERIOD SECOND

static void on_shrink(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct scratch_pipe *scratch = CONTAINER_OF(timer, struct scratch_pipe, shrink);
    if (scratch->was_used ||
        pipe_budget_shrink_to(scratch->ends.write_fd, &scratch->ends.capacity, IDLE_SIZE) < 0)
        timer_restart(loop, timer, SHRINK_PERIOD);
    scratch->was_used = false;
}

int scratch_pipe_open(struct scratch_pipe *scratch, struct ev_loop *loop)
{
    *scratch = (struct scratch_pipe){.ends = PIPE_ENDS_NONE, .loop = loop};
    ev_init(&scratch->shrink, on_shrink);
    return pipe_ends_open(&scratch->ends);
}

void scratch_pipe_close(struct scratch_pipe *scratch)
{
    if (scratch->loop)
        ev_timer_stop(scratch->loop, &scratch->shrink);
    pipe_ends_close(&scratch->ends);
}

void scratch_pipe_prepare(struct scratch_pipe *scratch, size_t wanted)
{
    scratch->was_used = true;
    if (scratch->ends.capacity >= wanted || clock_now() < scratch->next_growth)
        return;
    size_t capacity = pipe_ends_grow(&scratch->ends, wanted, PIPE_SCRATCH);
    if (capacity < wanted)
        scratch->next_growth = clock_now() + SECOND;
    if (capacity > IDLE_SIZE)
        timer_restart(scratch->loop, &scratch->shrink, SHRINK_PERIOD);
}
