// Timeouts that judge a peer. They count only the time in which the loop was running, since a
// stopped, throttled or overloaded process cannot tell whether the peer was silent.
//
// While such a timeout is pending, the loop has a short periodic timer. However late that timer
// fires is recorded as a pause.
#pragma once

#include "spliced/base/timer.h"

#define MAX_RECORDED_PAUSES 32

struct pause_log {
    ev_timer tick;
    _Atomic nanoseconds resumed_at; // after the last pause that was longer than a tick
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

// For a pause that the loop cannot have seen, since it did not exist yet.
void pause_log_add(struct ev_loop *loop, nanoseconds start, nanoseconds end);

// Keeps watch for pauses during the next `duration`.
void pause_log_watch(struct ev_loop *loop, nanoseconds duration);

// The time since `since`, less the loop's pauses.
nanoseconds running_time_since(struct ev_loop *loop, nanoseconds since);

// From any thread: whether the loop has run for `duration` on end since then.
bool pause_log_has_run_for(const struct pause_log *log, nanoseconds since, nanoseconds duration);

// How long a wait from `since` to `deadline` must still go on; 0 once it has expired. Pauses put
// the deadline off, and after one the loop first gets a moment to read what has arrived.
nanoseconds timeout_left(struct ev_loop *loop, nanoseconds since, nanoseconds deadline);

// timer_restart, for a timer whose callback asks timeout_left.
static inline void timeout_restart(struct ev_loop *loop, ev_timer *timer, nanoseconds delay)
{
    timer_restart(loop, timer, delay);
    pause_log_watch(loop, delay);
}

// For the child of a fork: moves such a timer to a new loop. The old loop must never run again.
void timeout_move(struct ev_loop *from, struct ev_loop *to, ev_timer *timer);

// Whether the loop has stood still for so long since then that a peer may have given up on us.
bool was_long_paused_since(struct ev_loop *loop, nanoseconds since);

// A timer that does that asking by itself. Stop it with ev_timer_stop.
struct timeout {
    ev_timer timer;
    nanoseconds since, deadline;
    void (*on_expiry)(struct timeout *timeout);
};

void timeout_init(struct timeout *timeout, void (*on_expiry)(struct timeout *));

// `since` may lie in the past, and `duration` may be DURATION_OFF.
void timeout_start(struct ev_loop *loop, struct timeout *timeout, nanoseconds since,
                   nanoseconds duration);
