#include "relay/stream/deadline.h"

#include <netinet/tcp.h>

#include "relay/stream/extra_state.h"
#include "spliced/base/socket.h"

#define ABORT_TIMEOUT (30 * SECOND)

// The wait for the next poll equals the time since the last movement, within these bounds.
#define FIRST_ABORT_POLL MILLISECOND
#define FIRST_ERROR_POLL (100 * MILLISECOND)
#define SLOWEST_ABORT_POLL (250 * MILLISECOND)
#define SLOWEST_ERROR_POLL (2 * SECOND)

static nanoseconds last_movement(const struct relay *relay)
{
    return MAX(relay->directions[SIDE_CLIENT].moved_at, relay->directions[SIDE_SERVER].moved_at);
}

static nanoseconds timeout(const struct relay *relay)
{
    if (relay_is_aborting(relay))
        return ABORT_TIMEOUT;
    return relay_is_half_closed(relay) ? relay->conf->half_close_timeout
                                       : relay->conf->idle_timeout;
}

// libev reports no error on a socket that is watched for neither reading nor writing.
static bool is_unwatched(const struct relay *relay, enum side side)
{
    return !ev_is_active(&relay->sockets[side]) && !relay->has_failed[side] &&
           relay_fd(relay, side) >= 0;
}

// 0 once the relay has been quiet for too long.
static nanoseconds time_left(const struct relay_context *context, const struct relay *relay)
{
    nanoseconds since = last_movement(relay);
    nanoseconds deadline = MIN(since + timeout(relay), DURATION_OFF);
    // A stalled loop can only extend the deadline, so timeout_left is not needed before then.
    return context->now < deadline ? deadline - context->now
                                   : timeout_left(context->loop, since, deadline);
}

nanoseconds deadline_next(const struct relay_context *context, const struct relay *relay)
{
    nanoseconds now = context->now;
    nanoseconds quiet = now - last_movement(relay);
    nanoseconds due = now + time_left(context, relay);
    const struct relay_extra *extra = relay->extra;
    for (enum side side = SIDE_CLIENT; extra && side <= SIDE_SERVER; side++) {
        if (!gate_allows_read(&extra->gates[side]))
            due = MIN(due, extra->gates[side].until);
        if (extra->batching[side].tick_at)
            due = MIN(due, extra->batching[side].tick_at);
    }
    if (relay_is_aborting(relay))
        return MIN(due, now + MIN(MAX(quiet, FIRST_ABORT_POLL), SLOWEST_ABORT_POLL));
    if (is_unwatched(relay, SIDE_CLIENT) || is_unwatched(relay, SIDE_SERVER))
        return MIN(due, now + MIN(MAX(quiet, FIRST_ERROR_POLL), SLOWEST_ERROR_POLL));
    return due;
}

// A slow reader can take long to empty our send buffer, and that is movement too.
static void note_socket_movement(struct relay *relay, enum side receiver, nanoseconds now)
{
    struct tcp_info info;
    if (!relay_is_tcp(relay, receiver) || relay->has_failed[receiver] ||
        getsockopt(relay_fd(relay, receiver), IPPROTO_TCP, TCP_INFO, &info,
                   &(socklen_t){sizeof(info)}) < 0)
        return;
    // Movement needs both data and an acknowledgement. Window probes have no data, and
    // retransmissions to a dead peer get no acknowledgement.
    nanoseconds quiet = MAX(info.tcpi_last_data_sent, info.tcpi_last_ack_recv) * MILLISECOND;
    struct direction *direction = &relay->directions[other_side(receiver)];
    direction->moved_at = MAX(direction->moved_at, now - quiet);
}

// Unread bytes that we may read are waiting for us or for a `coalesce` tick. No peer is idle then.
static void note_unread_bytes(struct relay *relay, enum side sender, nanoseconds now)
{
    bool sends_file = relay->extra && relay->extra->file;
    if (!relay_is_aborting(relay) && !sends_file && relay_may_read(relay, sender) &&
        socket_unread(relay_fd(relay, sender)) > 0)
        relay->directions[sender].moved_at = now;
}

enum close_reason deadline_check(const struct relay_context *context, struct relay *relay)
{
    nanoseconds now = context->now;
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        int error = is_unwatched(relay, side) ? socket_take_error(relay_fd(relay, side)) : 0;
        if (error) {
            relay_fail(relay, side, error);
            relay->directions[side].moved_at = now;
        }
    }
    if (time_left(context, relay) == 0) {
        for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
            note_socket_movement(relay, side, now);
            note_unread_bytes(relay, side, now);
        }
    }
    if (time_left(context, relay) > 0)
        return CLOSE_NONE;
    if (relay_is_aborting(relay))
        return (enum close_reason)relay->abort_reason;
    return relay_is_half_closed(relay) ? CLOSE_HALF_CLOSE_TIMEOUT : CLOSE_IDLE_TIMEOUT;
}
