// The protocol is unknown, so requests are told by turn-taking: bytes from the client make an
// answer due, and the server's next bytes are that answer.
//
// An idle connection has no memory to spare. So three totals are kept, as milliseconds, in the
// `data` members that libev leaves to us: a socket's has the time for which that socket was full,
// and the timer's has the time for which spliced held the relay up.
#include "relay/stream/timing_hooks.h"
#include "spliced/relay/stream/extra.h"

// Bytes that arrived during a pause are read within this time of its end.
#define CATCH_UP_TIME (20 * MILLISECOND)

static nanoseconds total_in(void *const *data)
{
    uint32_t milliseconds;
    memcpy(&milliseconds, (const void *)data, sizeof(milliseconds));
    return milliseconds * MILLISECOND;
}

// Counts the clock's ticks between the two times, so that many short waits add up correctly.
static void add_to_total(void **data, nanoseconds from, nanoseconds to)
{
    int64_t ticks = MAX(to / MILLISECOND - from / MILLISECOND, 0);
    uint32_t milliseconds = (uint32_t)MIN(total_in(data) / MILLISECOND + ticks, UINT32_MAX);
    memcpy((void *)data, &milliseconds, sizeof(milliseconds));
}

void relay_note_held(struct relay *relay, nanoseconds from, nanoseconds to)
{
    add_to_total(&relay->timer.data, from, to);
}

void timing_note_blocked(struct relay *relay, enum side sender, nanoseconds since, nanoseconds now)
{
    add_to_total(&relay->sockets[other_side(sender)].data, since, now);
}

nanoseconds timing_take_pause(struct relay_context *context, struct relay *relay)
{
    nanoseconds since =
        MAX(relay->directions[SIDE_CLIENT].moved_at, relay->directions[SIDE_SERVER].moved_at);
    running_time_since(context->loop, since); // records a pause that has only just ended
    const struct pause_log *log = &context->pauses;
    const struct pause *last = log->count ? &log->pauses[log->count - 1] : NULL;
    if (!last || context->now - last->end > CATCH_UP_TIME)
        return 0;
    nanoseconds from = MAX(since, last->end - last->length);
    nanoseconds to = MIN(last->end, context->now);
    relay_note_held(relay, from, to);
    return MAX(to - from, 0);
}

// Since the client's last byte or its end.
static nanoseconds present_wait(const struct relay *relay, nanoseconds now)
{
    const struct direction *request = &relay->directions[SIDE_CLIENT];
    const struct direction *answer = &relay->directions[SIDE_SERVER];
    bool is_due = relay_is_in_kernel(relay)
                      ? request->offset && request->moved_at > answer->moved_at
                      : request->is_answer_due;
    // While bytes are pending, it is a reader that holds things up.
    if (!is_due || request->pending || answer->pending)
        return 0;
    bool has_ended = answer->is_at_end && !relay->has_failed[SIDE_SERVER];
    return MAX((has_ended ? answer->moved_at : now) - request->moved_at, 0);
}

static void set_awaited(struct relay *relay, nanoseconds time)
{
    int64_t steps = time < AWAITED_FINE_TIME
                        ? time / CENTISECOND
                        : AWAITED_FINE_STEPS + (time - AWAITED_FINE_TIME) / SECOND;
    relay->awaited = (uint16_t)MIN(steps, UINT16_MAX);
}

void timing_note_client_end(struct relay *relay, nanoseconds now)
{
    set_awaited(relay, present_wait(relay, now));
}

static void add_past_waits(const struct relay *relay, struct diagnosis *diagnosis)
{
    diagnosis->response = (struct response_facts){
        .count = relay->response_times.count,
        .total = relay->response_times.total,
        .max = relay->response_times.max_microseconds * MICROSECOND,
        .awaited = timing_awaited(relay),
    };
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++)
        diagnosis->blocked[side] = total_in(&relay->sockets[side].data);
    diagnosis->held_by_proxy = total_in(&relay->timer.data);
}

void relay_diagnose(const struct relay *relay, nanoseconds now, struct diagnosis *diagnosis)
{
    add_past_waits(relay, diagnosis);
    diagnosis->response.awaited += present_wait(relay, now);
    // The kernel path's answers are not seen, so a wait from before the client's end may be over.
    if (relay_is_in_kernel(relay) &&
        relay->directions[SIDE_SERVER].moved_at > relay->directions[SIDE_CLIENT].moved_at)
        diagnosis->response.awaited = 0;
    for (enum side sender = SIDE_CLIENT; sender <= SIDE_SERVER; sender++)
        if (relay->directions[sender].pending)
            diagnosis->blocked[other_side(sender)] +=
                MAX(now - relay->directions[sender].moved_at, 0);
}

void relay_save_timing(const struct relay *relay, struct diagnosis *saved, bool *is_answer_due)
{
    add_past_waits(relay, saved);
    *is_answer_due = relay->directions[SIDE_CLIENT].is_answer_due;
}

void relay_restore_timing(struct relay *relay, const struct diagnosis *saved, bool is_answer_due)
{
    relay->response_times = (struct response_times){
        .total = saved->response.total,
        .count = (uint32_t)MIN(saved->response.count, UINT32_MAX),
        .max_microseconds = (uint32_t)MIN(saved->response.max / MICROSECOND, UINT32_MAX),
    };
    set_awaited(relay, saved->response.awaited);
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++)
        add_to_total(&relay->sockets[side].data, 0, saved->blocked[side]);
    relay_note_held(relay, 0, saved->held_by_proxy);
    relay->directions[SIDE_CLIENT].is_answer_due = is_answer_due;
}
