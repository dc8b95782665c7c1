#include "relay/stream/coalesce.h"

#include "relay/stream/bandwidth.h"
#include "relay/stream/extra_state.h"
#include "spliced/base/socket.h"

#define LOW_WATER (256 * KIB)
#define SHORTEST_RUN 3

// All connections tick at the same moments, so one wake-up serves them all. The period is a little
// under the configured delay, to leave time for a late timer and for the tick's other batches.
static nanoseconds next_tick(const struct relay *relay, nanoseconds now)
{
    nanoseconds longest = relay->conf->coalesce;
    nanoseconds period = longest - MAX(longest / 10, MILLISECOND);
    return now - now % period + period;
}

static void stop_batching(struct relay *relay, enum side sender)
{
    struct batching *batching = &relay->extra->batching[sender];
    // Lowering the mark makes the socket readable if bytes are waiting.
    if (batching->tick_at)
        socket_set(relay_fd(relay, sender), SOL_SOCKET, SO_RCVLOWAT, 1);
    *batching = (struct batching){0};
}

// Unix sockets and kernel TLS do not wake a reader by SO_RCVLOWAT as TCP does.
static bool can_batch(const struct relay *relay, enum side sender)
{
    const struct tls_session *tls = relay->extra->tls[sender];
    return relay_is_tcp(relay, sender) && !(tls && tls_is_offloaded(tls));
}

void coalesce_note_read(struct relay *relay, enum side sender, size_t length, nanoseconds now)
{
    struct batching *batching = &relay->extra->batching[sender];
    nanoseconds longest = relay->conf->coalesce;
    // If bytes flow both ways, a peer may be waiting for a reply.
    stop_batching(relay, other_side(sender));
    if (batching->tick_at)
        return;
    // A stream at its `bandwidth` could never make up for the time that it waited.
    bool is_at_limit = length >= bandwidth_allowance(relay, SIZE_MAX);
    if (batching->run_length == 0 || is_at_limit || now - batching->last_read > longest)
        *batching = (struct batching){.run_began = now};
    batching->last_read = now;
    // A reply that arrives in one burst ends before batching starts.
    if (++batching->run_length < SHORTEST_RUN || now - batching->run_began < longest ||
        !can_batch(relay, sender))
        return;
    socket_set(relay_fd(relay, sender), SOL_SOCKET, SO_RCVLOWAT, LOW_WATER);
    batching->tick_at = next_tick(relay, now);
}

static void fetch(struct relay_context *context, struct relay *relay, enum side sender,
                  coalesce_reader *read_turn)
{
    const struct direction *direction = &relay->directions[sender];
    uint64_t goal = direction->offset + socket_unread(relay_fd(relay, sender));
    bool was_quiet =
        goal == direction->offset && context->now - direction->moved_at > relay->conf->coalesce / 2;
    // One read may fall short, because a pipe holds a limited number of segments.
    for (uint64_t before = UINT64_MAX; direction->offset < goal && direction->offset != before &&
                                       relay_may_read(relay, sender);) {
        before = direction->offset;
        read_turn(context, relay, sender);
    }
    // Bytes that backpressure or the gate has delayed must not also wait for a tick.
    if (was_quiet || !relay_may_read(relay, sender))
        stop_batching(relay, sender);
}

void coalesce_tick(struct relay_context *context, struct relay *relay, coalesce_reader *read_turn)
{
    for (enum side sender = SIDE_CLIENT; sender <= SIDE_SERVER; sender++) {
        struct batching *batching = &relay->extra->batching[sender];
        if (batching->tick_at && batching->tick_at <= context->now) {
            batching->tick_at = next_tick(relay, context->now);
            fetch(context, relay, sender, read_turn);
        }
    }
}
