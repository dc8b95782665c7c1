// A relay is two sockets and two directions, one for each sender. It is only data between
// callbacks.
//
// When a socket is readable, transfer.c reads from it and writes to the other socket at once. Bytes
// that the receiver does not take stay pending. The direction then waits until the receiver is
// writable, and reads nothing meanwhile. That is the backpressure.
//
// When several sockets are ready, small messages wait in the worker's batch until all are read
// (send_batch.h).
//
// If an event only passed bytes through, nothing else happens. Every other event ends in
// relay_settle(), which derives three things from the relay's state: whether the relay is over,
// which events each socket waits for, and when the timer is due (deadline.c).
//
// The end of one stream is passed on as a FIN, and the relay is over when both streams have ended.
// If one side fails, the other side (the survivor) gets a reset, so a truncated transfer never
// looks complete. First, what the failed side sent is read to the end and delivered, while the
// survivor's input is discarded. The reset follows once the survivor has acknowledged everything.
//
// This file and transfer.c describe a plain relay. TLS, files, `relay kernel`, `bandwidth` and
// `coalesce` keep their state in relay->extra and act through the hook_ functions. A feature pauses
// a direction by closing its gate (gate.h), and the timer opens the gate again.
#include "spliced/relay/stream/relay.h"

#include <errno.h>

#include "relay/stream/deadline.h"
#include "relay/stream/extra_state.h"
#include "relay/stream/file_source.h"
#include "relay/stream/relay_hooks.h"
#include "relay/stream/transfer.h"
#include "spliced/base/log.h"
#include "spliced/base/loop.h"
#include "spliced/base/socket.h"

#define TIMER_SLACK MILLISECOND

static struct relay_context *context_of(struct ev_loop *loop)
{
    return CONTAINER_OF(ev_userdata(loop), struct relay_context, pauses);
}

static bool is_over(const struct relay *relay)
{
    bool is_aborting = relay_is_aborting(relay);
    enum side survivor = relay->has_failed[SIDE_CLIENT] ? SIDE_SERVER : SIDE_CLIENT;
    bool has_survivor =
        is_aborting && !relay->has_failed[survivor] && relay_fd(relay, survivor) >= 0;
    bool has_passed_on_all =
        is_aborting
            ? !has_survivor || relay_is_finished(relay, other_side(survivor))
            : relay_is_finished(relay, SIDE_CLIENT) && relay_is_finished(relay, SIDE_SERVER);
    if (!has_passed_on_all || (relay->extra && hook_delays_close(relay)))
        return false;
    // A reset discards what TCP still has queued. A unix socket's peer keeps its queue.
    return !has_survivor || !relay_is_tcp(relay, survivor) ||
           socket_unsent(relay_fd(relay, survivor)) == 0;
}

static int wanted_events(const struct relay *relay, enum side side)
{
    if (relay_fd(relay, side) < 0)
        return 0;
    bool has_output = relay->extra ? hook_has_output(relay, side)
                                   : relay->directions[other_side(side)].pending > 0;
    return (relay_may_read(relay, side) ? EV_READ : 0) | (has_output ? EV_WRITE : 0);
}

static void watch(struct ev_loop *loop, ev_io *socket, int events)
{
    int waiting = io_watch(loop, socket, events) & events;
    if (waiting)
        ev_feed_event(loop, socket, waiting | EV_DEQUEUED);
}

// The timer restarts only for an earlier deadline. If it fires too soon, it is set again.
static void set_timer(struct relay_context *context, struct relay *relay)
{
    nanoseconds delay = deadline_next(context, relay) - context->now;
    if (delay < DURATION_OFF / 2 &&
        (!ev_is_active(&relay->timer) ||
         to_seconds(delay + TIMER_SLACK) < ev_timer_remaining(context->loop, &relay->timer)))
        timeout_restart(context->loop, &relay->timer, delay);
}

// Must follow every change of state, except of counts and times. May end the relay.
static void relay_settle(struct relay_context *context, struct relay *relay)
{
    transfer_drop_undeliverable(context, relay);
    if (relay->extra)
        hook_settle(context, relay);
    if (is_over(relay)) {
        context->callbacks->on_end(relay, (enum close_reason)relay->abort_reason);
        return;
    }
    if (relay_is_aborting(relay) || relay_is_half_closed(relay))
        context->callbacks->on_ending(relay);
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++)
        watch(context->loop, &relay->sockets[side], wanted_events(relay, side));
    set_timer(context, relay);
}

// Offering the socket again at once would spin. The timer polls it until epoll has room.
static void on_refused_by_epoll(struct relay_context *context, struct relay *relay)
{
    static struct log_limit limit;
    log_limited(&limit, LOG_LEVEL_WARN,
                "epoll is full, so some connections are slow; raise fs.epoll.max_user_watches, or "
                "free memory");
    set_timer(context, relay);
}

static void on_writable(struct relay_context *context, struct relay *relay, enum side side)
{
    if (relay->directions[other_side(side)].pending)
        transfer_flush(context, relay, other_side(side));
    else
        hook_writable(relay, side); // a plain relay waits to write only while bytes are pending
}

static void serve_socket(struct relay_context *context, struct relay *relay, enum side side,
                         int events)
{
    if (events & wanted_events(relay, side) & EV_WRITE)
        on_writable(context, relay, side);
    if (events & wanted_events(relay, side) & EV_READ)
        transfer_read(context, relay, side);
}

// Whether a plain relay waits only to read, from both sides. An event that begins and ends in this
// state needs no relay_settle: it only delays the deadline.
static inline bool is_flowing(const struct relay *relay)
{
    return !relay->extra && !relay_is_aborting(relay) && relay_may_read(relay, SIDE_CLIENT) &&
           relay_may_read(relay, SIDE_SERVER);
}

static void flush_batch(struct relay_context *context)
{
    struct send_batch *batch = &context->batch;
    for (size_t i = 0; i < batch->count; i++) {
        context->now = clock_now(); // a server's response time starts here
        transfer_send_batched(context, &batch->messages[i]);
        if (!is_flowing(batch->messages[i].relay))
            relay_settle(context, batch->messages[i].relay);
    }
    batch->count = batch->used = 0;
    ev_clear_pending(context->loop, &batch->flush);
}

static void on_flush(struct ev_loop *loop, UNUSED ev_check *flush, UNUSED int events)
{
    flush_batch(context_of(loop));
}

// A relay in the batch gets no event before the flush, so its other socket must not be ready.
static bool may_batch(const struct relay *relay, enum side side, int events)
{
    return events == (EV_READ | EV_DEQUEUED) && !relay->directions[side].is_streaming &&
           !ev_is_pending(&relay->sockets[other_side(side)]);
}

static void note_batched(struct relay_context *context)
{
    if (send_batch_is_full(&context->batch))
        flush_batch(context);
    else if (context->batch.count == 1)
        ev_feed_event(context->loop, &context->batch.flush, EV_CUSTOM);
}

static void on_socket(struct ev_loop *loop, struct relay *relay, enum side side, int events)
{
    struct relay_context *context = context_of(loop);
    bool is_stream = relay->directions[events & EV_READ ? side : other_side(side)].is_streaming;
    if (!(events & EV_DEQUEUED) && ready_queue_has_others(loop, &context->ready_queue)) {
        ready_queue_join(loop, &context->ready_queue,
                         (struct ready_socket){&relay->sockets[side], events, is_stream});
        return;
    }
    // A stream's turn is long, and the messages must not wait for it.
    if (is_stream && context->batch.count)
        flush_batch(context);
    context->now = clock_now();
    if ((events & ~EV_DEQUEUED) == EV_READ && is_flowing(relay)) {
        if (!may_batch(relay, side, events)) {
            transfer_read(context, relay, side);
        } else if (transfer_read_into_batch(context, relay, side)) {
            note_batched(context);
            return;
        }
        if (!is_flowing(relay))
            relay_settle(context, relay);
        return;
    }
    if (events & EV_ERROR) {
        on_refused_by_epoll(context, relay);
        return;
    }
    serve_socket(context, relay, side, events);
    relay_settle(context, relay);
}

static void on_client(struct ev_loop *loop, ev_io *socket, int events)
{
    on_socket(loop, CONTAINER_OF(socket, struct relay, sockets[SIDE_CLIENT]), SIDE_CLIENT, events);
}

static void on_server(struct ev_loop *loop, ev_io *socket, int events)
{
    on_socket(loop, CONTAINER_OF(socket, struct relay, sockets[SIDE_SERVER]), SIDE_SERVER, events);
}

static void on_timer(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct relay_context *context = context_of(loop);
    struct relay *relay = CONTAINER_OF(timer, struct relay, timer);
    context->now = clock_now();
    // Before the deadline is checked, since the peer may have acted in time.
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++)
        if (io_was_refused(&relay->sockets[side]))
            serve_socket(context, relay, side, EV_READ | EV_WRITE);
    if (relay->extra)
        hook_timer(context, relay);
    enum close_reason reason = deadline_check(context, relay);
    if (reason == CLOSE_NONE)
        relay_settle(context, relay);
    else
        context->callbacks->on_end(relay, reason);
}

int relay_context_init(struct relay_context *context, struct mailbox *mailbox,
                       struct pool_budget *budget, const struct relay_callbacks *callbacks)
{
    struct ev_loop *loop = mailbox->loop;
    *context = (struct relay_context){
        .loop = loop, .mailbox = mailbox, .callbacks = callbacks, .settle = relay_settle};
    pool_init(&context->pool, loop, budget);
    ready_queue_init(&context->ready_queue);
    ev_init(&context->batch.flush, on_flush);
    ev_set_priority(&context->batch.flush, READY_QUEUE_PRIORITY - 1);
    list_init(&context->orphaned_files);
    pause_log_init(&context->pauses, loop);
    context->buffer = aligned_alloc(4 * KIB, COPY_BUFFER_SIZE + TLS_RECORD_SIZE);
    return context->buffer ? 0 : -ENOMEM;
}

void relay_context_free(struct relay_context *context)
{
    file_source_abandon_orphans(context);
    pool_free(&context->pool);
    ready_queue_free(&context->ready_queue);
    free(context->buffer);
}

void relay_init(struct relay *relay, const struct relay_conf *conf, struct relay_counts *counts)
{
    *relay = (struct relay){.conf = conf, .counts = counts};
    ev_init(&relay->timer, on_timer);
    relay_attach(relay, SIDE_CLIENT, -1, TRANSPORT_TCP);
    relay_attach(relay, SIDE_SERVER, -1, TRANSPORT_TCP);
}

void relay_attach(struct relay *relay, enum side side, int fd, enum transport transport)
{
    ev_io_init(&relay->sockets[side], side == SIDE_CLIENT ? on_client : on_server, fd, 0);
    ev_set_priority(&relay->sockets[side], READY_QUEUE_PRIORITY);
    relay->transports[side] = (uint8_t)transport;
}

void relay_start(struct relay_context *context, struct relay *relay, struct bytes first)
{
    context->now = clock_now();
    relay->directions[SIDE_CLIENT].moved_at = context->now;
    relay->directions[SIDE_SERVER].moved_at = context->now;
    if (hook_start(context, relay) < 0)
        relay_fail(relay, SIDE_CLIENT, -ENOMEM);
    else if (first.length && relay_fd(relay, SIDE_SERVER) >= 0 && !relay_is_aborting(relay))
        transfer_take(context, relay, SIDE_CLIENT, (const uint8_t *)first.data, first.length);
    relay_settle(context, relay);
}

void relay_resume(struct relay_context *context, struct relay *relay)
{
    relay_settle(context, relay);
}

void relay_close(struct relay_context *context, struct relay *relay, enum close_reason reason)
{
    ev_timer_stop(context->loop, &relay->timer);
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        transfer_drop(context, &relay->directions[side]);
        if (relay_fd(relay, side) < 0)
            continue;
        ev_io_stop(context->loop, &relay->sockets[side]);
        if (reason == CLOSE_DONE && relay_is_tcp(relay, side))
            socket_reset_on_close(relay_fd(relay, side), false);
        if (relay->extra)
            hook_close_socket(relay, side);
        else
            close(relay_fd(relay, side));
    }
    if (relay->extra)
        hook_free(relay);
    observers_close(&relay->observers, reason);
}

void relay_move_to_loop(struct relay *relay, struct ev_loop *from, struct ev_loop *to)
{
    io_move(from, to, &relay->sockets[SIDE_CLIENT]);
    io_move(from, to, &relay->sockets[SIDE_SERVER]);
    timeout_move(from, to, &relay->timer);
}

uint64_t relay_delivered(const struct relay *relay, enum side sender)
{
    const struct direction *direction = &relay->directions[sender];
    return direction->offset - direction->pending -
           (relay->extra ? hook_in_transit(relay, sender) : 0);
}

uint64_t relay_queued(const struct relay *relay, enum side sender)
{
    enum side receiver = other_side(sender);
    uint64_t unsent = relay_is_tcp(relay, receiver) ? socket_unsent(relay_fd(relay, receiver)) : 0;
    // The kernel counts a queued FIN as one byte.
    if (unsent > 0 && relay_is_finished(relay, sender) && !relay_is_aborting(relay))
        unsent--;
    uint64_t with_us = relay->directions[sender].offset - relay_delivered(relay, sender);
    return socket_unread(relay_fd(relay, sender)) + with_us + unsent;
}
