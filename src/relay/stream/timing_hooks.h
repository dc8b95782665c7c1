// What transfer.c tells timing.c. All of it uses times that the relay has read anyway.
#pragma once

#include "relay/stream/extra_state.h"
#include "spliced/relay/stream/timing.h"

#define CENTISECOND (10 * MILLISECOND)
// relay->awaited has only 16 bits. Below this it counts centiseconds, and from here on seconds.
#define AWAITED_FINE_STEPS 10000
#define AWAITED_FINE_TIME (AWAITED_FINE_STEPS * CENTISECOND)

static inline nanoseconds timing_awaited(const struct relay *relay)
{
    return relay->awaited < AWAITED_FINE_STEPS
               ? relay->awaited * CENTISECOND
               : AWAITED_FINE_TIME + (relay->awaited - AWAITED_FINE_STEPS) * SECOND;
}

// Only a direction that was quiet for this long is checked for a pause of the loop.
#define LONG_QUIET (100 * MILLISECOND)

// If the loop has just come out of a pause, counts and returns how long that may have kept the
// bytes that are being read.
nanoseconds timing_take_pause(struct relay_context *context, struct relay *relay);

// The sender's bytes have been pending from `since` until `now`.
void timing_note_blocked(struct relay *relay, enum side sender, nanoseconds since, nanoseconds now);

// Call before the client's end changes its `moved_at`.
void timing_note_client_end(struct relay *relay, nanoseconds now);

static inline void timing_note_response(struct relay *relay, nanoseconds time)
{
    struct response_times *times = &relay->response_times;
    time += timing_awaited(relay);
    relay->awaited = 0;
    if (relay->server_counts)
        histogram_add(&relay->server_counts->response_times, time);
    if (time > times->max_microseconds * MICROSECOND)
        times->max_microseconds = (uint32_t)MIN(time / MICROSECOND, UINT32_MAX);
    if (times->count < UINT32_MAX) {
        times->count++;
        times->total += time;
    }
}

// Call before the read changes the direction's `moved_at`.
static inline void timing_note_read(struct relay_context *context, struct relay *relay,
                                    enum side sender, bool has_extra)
{
    nanoseconds paused = context->now - relay->directions[sender].moved_at >= LONG_QUIET
                             ? timing_take_pause(context, relay)
                             : 0;
    if (sender == SIDE_CLIENT) {
        relay->directions[SIDE_CLIENT].is_answer_due = true;
        return;
    }
    struct direction *request = &relay->directions[SIDE_CLIENT];
    if (!request->is_answer_due)
        return;
    request->is_answer_due = false;
    // The kernel path hides some turns, so this may be the answer to a later request.
    if (has_extra && relay->extra->kernel)
        return;
    // The server is not to blame for time in which we were not reading from it.
    nanoseconds asked_at = MAX(request->moved_at, relay->directions[SIDE_SERVER].moved_at);
    if (has_extra)
        asked_at = MAX(asked_at, relay->extra->gates[SIDE_SERVER].until);
    timing_note_response(relay, MAX(context->now - asked_at - paused, 0));
}
