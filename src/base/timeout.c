#include "spliced/base/timeout.h"

// The part of a pause before the tick is due goes unnoticed, so up to one period is missed. That is
// why a timeout gets one period of grace after a pause.
#define TICK_PERIOD (100 * MILLISECOND)
// A shorter delay is ordinary scheduling, and does not count as a pause.
#define SHORTEST_PAUSE (10 * MILLISECOND)
// Hardly any peer waits less than this for a request or a handshake.
#define LONG_PAUSE SECOND

// Makes room by merging the two neighbouring pauses that are closest together, relative to their
// age.
static void merge_pauses(struct pause_log *log, nanoseconds now)
{
    struct pause *best = log->pauses;
    double best_share = 1;
    for (struct pause *at = log->pauses; at + 1 < log->pauses + log->count; at++) {
        double share = (double)(at[1].end - at->start) / (double)(now - at->start);
        if (share < best_share) {
            best = at;
            best_share = share;
        }
    }
    best->end = best[1].end;
    best->length += best[1].length;
    log->count--;
    memmove(best + 1, best + 2, (size_t)(log->pauses + log->count - (best + 1)) * sizeof(*best));
}

static void add_pause(struct pause_log *log, nanoseconds start, nanoseconds end)
{
    if (log->count > 0)
        start = MAX(start, log->pauses[log->count - 1].end);
    if (start >= end)
        return;
    if (log->count == MAX_RECORDED_PAUSES)
        merge_pauses(log, end);
    log->pauses[log->count++] = (struct pause){start, end, end - start};
    log->tick_until += end - start;
    if (end - start > TICK_PERIOD)
        log->resumed_at = end;
}

// Records a pause if the tick is overdue, and returns the time. Other timers call this too, because
// they may run before the tick.
static nanoseconds catch_up(struct pause_log *log)
{
    nanoseconds now = clock_now();
    if (log->tick_due && now - log->tick_due >= SHORTEST_PAUSE) {
        add_pause(log, log->tick_due, now);
        log->tick_due = now;
    }
    return now;
}

static void schedule_tick(struct ev_loop *loop, struct pause_log *log, nanoseconds now)
{
    log->tick_due = now < log->tick_until ? now + TICK_PERIOD : 0;
    timer_restart(loop, &log->tick, log->tick_due ? TICK_PERIOD : DURATION_OFF);
}

static void on_tick(struct ev_loop *loop, ev_timer *tick, UNUSED int events)
{
    struct pause_log *log = CONTAINER_OF(tick, struct pause_log, tick);
    schedule_tick(loop, log, catch_up(log));
}

void pause_log_init(struct pause_log *log, struct ev_loop *loop)
{
    *log = (struct pause_log){0};
    ev_init(&log->tick, on_tick);
    ev_set_userdata(loop, log);
}

void pause_log_add(struct ev_loop *loop, nanoseconds start, nanoseconds end)
{
    add_pause(ev_userdata(loop), start, end);
}

void pause_log_watch(struct ev_loop *loop, nanoseconds duration)
{
    if (duration >= DURATION_OFF / 2)
        return;
    struct pause_log *log = ev_userdata(loop);
    nanoseconds now = clock_now();
    log->tick_until = MAX(log->tick_until, now + duration);
    if (!log->tick_due)
        schedule_tick(loop, log, now);
}

static nanoseconds paused_since(const struct pause_log *log, nanoseconds since)
{
    nanoseconds total = 0;
    for (size_t i = log->count; i-- > 0 && log->pauses[i].end > since;) {
        const struct pause *pause = &log->pauses[i];
        double share = (double)(pause->end - since) / (double)(pause->end - pause->start);
        total += share < 1 ? (nanoseconds)(share * (double)pause->length) : pause->length;
    }
    return total;
}

nanoseconds running_time_since(struct ev_loop *loop, nanoseconds since)
{
    struct pause_log *log = ev_userdata(loop);
    nanoseconds now = catch_up(log);
    return now - since - paused_since(log, since);
}

bool pause_log_has_run_for(const struct pause_log *log, nanoseconds since, nanoseconds duration)
{
    nanoseconds now = clock_now();
    nanoseconds tick_due = log->tick_due;
    nanoseconds resumed_at = log->resumed_at;
    return (!tick_due || now - tick_due <= TICK_PERIOD) && now - MAX(since, resumed_at) >= duration;
}

nanoseconds timeout_left(struct ev_loop *loop, nanoseconds since, nanoseconds deadline)
{
    if (deadline >= DURATION_OFF)
        return DURATION_OFF;
    struct pause_log *log = ev_userdata(loop);
    nanoseconds now = catch_up(log);
    deadline += paused_since(log, since);
    if (now < deadline)
        return deadline - now;
    bool has_just_paused = now - deadline >= SHORTEST_PAUSE ||
                           (log->count && now - log->pauses[log->count - 1].end < SHORTEST_PAUSE);
    // Only a timeout that came due after the last grace starts a new grace. Otherwise it might
    // never expire.
    if (has_just_paused && deadline > log->grace_end)
        log->grace_end = now + TICK_PERIOD;
    return MAX(log->grace_end - now, 0);
}

void timeout_move(struct ev_loop *from, struct ev_loop *to, ev_timer *timer)
{
    if (!ev_is_active(timer))
        return;
    // Stopping it would reorder the old loop's heap, and so write to timers that the new loop
    // may already use.
    ev_tstamp left = ev_timer_remaining(from, timer);
    int priority = ev_priority(timer);
    ev_timer_init(timer, ev_cb(timer), left, timer->repeat);
    ev_set_priority(timer, priority);
    ev_timer_start(to, timer);
    pause_log_watch(to, (nanoseconds)(left * (double)SECOND));
}

bool was_long_paused_since(struct ev_loop *loop, nanoseconds since)
{
    struct pause_log *log = ev_userdata(loop);
    catch_up(log);
    return paused_since(log, since) + TICK_PERIOD >= LONG_PAUSE;
}

static void on_timer(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct timeout *timeout = CONTAINER_OF(timer, struct timeout, timer);
    nanoseconds left = timeout_left(loop, timeout->since, timeout->deadline);
    if (left > 0)
        timeout_restart(loop, timer, left);
    else
        timeout->on_expiry(timeout);
}

void timeout_init(struct timeout *timeout, void (*on_expiry)(struct timeout *))
{
    ev_init(&timeout->timer, on_timer);
    timeout->on_expiry = on_expiry;
}

void timeout_start(struct ev_loop *loop, struct timeout *timeout, nanoseconds since,
                   nanoseconds duration)
{
    timeout->since = since;
    timeout->deadline = MIN(since + duration, DURATION_OFF);
    timeout_restart(loop, &timeout->timer,
                    duration < DURATION_OFF ? timeout->deadline - clock_now() : DURATION_OFF);
}
