// FIN and reset wake a reader whatever its low-water mark, so they pass at once.
#include "relay/stream/coalesce.h"

#include "relay/stream/bandwidth.h"
#include "relay/stream/transfer.h"
#include "spliced/base/socket.h"

#define LOW_WATER (256 * KIB)
#define SHORTEST_RUN 3

// Ticks fall on one grid, so a single wake-up serves every connection. They come a little faster
// than the promise, which must also cover a late timer and the other batches of the same tick.
static nanoseconds next_tick(const struct relay *relay, nanoseconds now)
{
    nanoseconds longest = relay->conf->coalesce;
    nanoseconds period = longest - MAX(longest / 10, MILLISECOND);
    return now - now % period + period;
}

static void stop_batching(struct relay *relay, enum side sender)
{
    struct batching *batching = &relay_extra(relay)->batching[sender];
    // Lowering the mark announces the bytes that wait.
    if (batching->tick_at)
        socket_set(relay_fd(relay, sender), SOL_SOCKET, SO_RCVLOWAT, 1);
    *batching = (struct batching){0};
}

// Unix sockets and kernel TLS have their own ideas of when to wake a reader.
static bool can_batch(const struct relay *relay, enum side sender)
{
    const struct tls_session *tls = relay_tls(relay, sender);
    return relay_is_tcp(relay, sender) && !(tls && tls_is_offloaded(tls));
}

void coalesce_note_read(struct relay *relay, enum side sender, size_t length, nanoseconds now)
{
    struct batching *batching = &relay_extra(relay)->batching[sender];
    nanoseconds longest = relay->conf->coalesce;
    // Bytes both ways make a conversation, in which someone may be waiting.
    stop_batching(relay, other_side(sender));
    if (batching->tick_at)
        return;
    // A stream at its `bandwidth` could never make up for the time that it waited.
    bool is_at_limit = length >= bandwidth_allowance(relay, SIZE_MAX);
    if (batching->run_length == 0 || is_at_limit || now - batching->last_read > longest)
        *batching = (struct batching){.run_began = now};
    batching->last_read = now;
    // An answer that comes in one burst is over before this holds.
    if (++batching->run_length < SHORTEST_RUN || now - batching->run_began < longest ||
        !can_batch(relay, sender))
        return;
    socket_set(relay_fd(relay, sender), SOL_SOCKET, SO_RCVLOWAT, LOW_WATER);
    batching->tick_at = next_tick(relay, now);
}

static void fetch(struct relay_context *context, struct relay *relay, enum side sender)
{
    const struct direction *direction = &relay->directions[sender];
    uint64_t goal = direction->offset + socket_unread(relay_fd(relay, sender));
    bool was_quiet =
        goal == direction->offset && context->now - direction->moved_at > relay->conf->coalesce / 2;
    // One read may fall short, since a pipe fills by slots.
    for (uint64_t before = UINT64_MAX; direction->offset < goal && direction->offset != before &&
                                       relay_may_read(relay, sender);) {
        before = direction->offset;
        transfer_read(context, relay, sender);
    }
    // Bytes that something else holds back must not wait for another tick on top of that.
    if (was_quiet || !relay_may_read(relay, sender))
        stop_batching(relay, sender);
}

void coalesce_tick(struct relay_context *context, struct relay *relay)
{
    for (enum side sender = SIDE_CLIENT; sender <= SIDE_SERVER; sender++) {
        struct batching *batching = &relay_extra(relay)->batching[sender];
        if (batching->tick_at && batching->tick_at <= context->now) {
            batching->tick_at = next_tick(relay, context->now);
            fetch(context, relay, sender);
        }
    }
}
