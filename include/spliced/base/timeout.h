// Timeouts for waiting on a peer. They count only the time in which our loop was running. A process
// that was stopped, throttled or overloaded cannot tell whether the peer was silent meanwhile.
//
// While such a timeout is pending, the loop runs a short periodic timer, the tick. If the tick
// fires late, the delay is recorded as a pause.
#pragma once

#include "spliced/base/timer.h"

#define MAX_RECORDED_PAUSES 32

struct pause_log {
    ev_timer tick;
    _Atomic nanoseconds resumed_at; // the end of the last pause that was longer than a tick
    _Atomic nanoseconds tick_due;   // 0 while the tick is stopped
    nanoseconds tick_until;         // when the last pending timeout is due
    nanoseconds grace_end;
    size_t count;
    struct pause {
        nanoseconds start, end;
        nanoseconds length;        // less than end - start, once several pauses are merged
    } pauses[MAX_RECORDED_PAUSES]; // oldest first
};

// Becomes the loop's user data. Every function below needs a loop that has one.
void pause_log_init(struct pause_log *log, struct ev_loop *loop);

// Records a pause from before the loop existed, such as an upgrade.
void pause_log_add(struct ev_loop *loop, nanoseconds start, nanoseconds end);

// Runs the tick for at least the next `duration`.
void pause_log_watch(struct ev_loop *loop, nanoseconds duration);

// The time since `since`, minus the loop's pauses.
nanoseconds running_time_since(struct ev_loop *loop, nanoseconds since);

// Whether the loop has run for `duration` without a pause, since `since`. Call from any thread.
bool pause_log_has_run_for(const struct pause_log *log, nanoseconds since, nanoseconds duration);

// The time that is left of a wait from `since` to `deadline`, or 0 if it has expired. Pauses extend
// the deadline. After a pause, the loop also gets a short grace to read what has arrived.
nanoseconds timeout_left(struct ev_loop *loop, nanoseconds since, nanoseconds deadline);

// Like timer_restart, for a timer whose callback calls timeout_left.
static inline void timeout_restart(struct ev_loop *loop, ev_timer *timer, nanoseconds delay)
{
    timer_restart(loop, timer, delay);
    pause_log_watch(loop, delay);
}

// For the child of a fork: moves such a timer to a new loop. The old loop must never run again.
void timeout_move(struct ev_loop *from, struct ev_loop *to, ev_timer *timer);

// Whether the loop was paused for so long, since `since`, that a peer may have timed out.
bool was_long_paused_since(struct ev_loop *loop, nanoseconds since);

// A timer that calls timeout_left itself, and runs `on_expiry` only when no time is left. Stop it
// with ev_timer_stop.
struct timeout {
    ev_timer timer;
    nanoseconds since, deadline;
    void (*on_expiry)(struct timeout *timeout);
};

void timeout_init(struct timeout *timeout, void (*on_expiry)(struct timeout *));

// `since` may lie in the past, and `duration` may be DURATION_OFF.
void timeout_start(struct ev_loop *loop, struct timeout *timeout, nanoseconds since,
                   nanoseconds duration);
