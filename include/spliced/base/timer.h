// One-shot libev timers.
#pragma once

#include <ev.h>

#include "spliced/base/basics.h"
#include "spliced/base/clock.h"

// Makes the timer fire once, `delay` from now, whether it was running or not. DURATION_OFF stops
// it.
static inline void timer_restart(struct ev_loop *loop, ev_timer *timer, nanoseconds delay)
{
    ev_timer_stop(loop, timer);
    if (delay >= DURATION_OFF)
        return;
    ev_timer_set(timer, to_seconds(MAX(delay, 0)), 0);
    ev_timer_start(loop, timer);
}
