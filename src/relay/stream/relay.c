// An event that does more than pass bytes through ends in relay_settle(), which derives all that
// follows from the relay's state: whether it is over, which events each socket waits for, and when
// the timer is due.
//
// An abort stays an abort. When one side fails, what it sent is read to the end and delivered, the
// survivor's input is discarded, and once the survivor has acknowledged everything it is reset.
#include "spliced/relay/stream/relay.h"

#include <errno.h>

#include "relay/stream/deadline.h"
#include "relay/stream/file_source.h"
#include "relay/stream/transfer.h"
#include "spliced/base/loop.h"
#include "spliced/base/socket.h"

#define TIMER_SLACK MILLISECOND

static struct relay_context *context_of(struct ev_loop *loop)
{
    return CONTAINER_OF(ev_userdata(loop), struct relay_context, pauses);
}

int relay_context_init(struct relay_context *context, struct mailbox *mailbox,
                       struct pool_budget *budget, const struct relay_callbacks *callbacks)
{
    struct ev_loop *loop = mailbox->loop;
    *context = (struct relay_context){.loop = loop, .mailbox = mailbox, .callbacks = callbacks};
    pool_init(&context->pool, loop, budget);
    ready_queue_init(&context->ready_queue);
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

void relay_abort(struct relay *relay, enum side side, enum close_reason reason)
{
    relay->has_failed[side] = true;
    if (!relay_is_aborting(relay))
        relay->abort_reason = (uint8_t)reason;
}

void relay_fail(struct relay *relay, enum side side, int error)
{
    static const enum close_reason resets[] = {CLOSE_CLIENT_RESET, CLOSE_SERVER_RESET};
    static const enum close_reason losses[] = {CLOSE_CLIENT_LOST, CLOSE_SERVER_LOST};
    if (error_is_our_shortage(error)) {
        // Neither peer is at fault, and neither socket will report an end to wait for.
        relay_abort(relay, SIDE_CLIENT, CLOSE_NO_RESOURCES);
        relay_abort(relay, SIDE_SERVER, CLOSE_NO_RESOURCES);
    } else {
        relay_abort(relay, side,
                    error == -ECONNRESET || error == -EPIPE ? resets[side] : losses[side]);
    }
}

struct relay_extra *relay_need_extra(struct relay *relay)
{
    if (!relay_extra(relay))
        relay->timer.data = calloc(1, sizeof(struct relay_extra));
    return relay_extra(relay);
}

struct tls_session *relay_tls(const struct relay *relay, enum side side)
{
    return relay_extra(relay) ? relay_extra(relay)->tls[side] : NULL;
}

static bool owes_tls_output(const struct relay *relay, enum side side)
{
    const struct tls_session *tls = relay_tls(relay, side);
    return tls && !relay->has_failed[side] && tls_wants_flush(tls);
}

static bool is_over(const struct relay *relay)
{
    if (relay_file(relay) && file_source_is_busy(relay_file(relay)))
        return false;
    if (!relay_is_aborting(relay))
        return relay_is_finished(relay, SIDE_CLIENT) && relay_is_finished(relay, SIDE_SERVER) &&
               !owes_tls_output(relay, SIDE_CLIENT) && !owes_tls_output(relay, SIDE_SERVER);
    enum side survivor = relay->has_failed[SIDE_CLIENT] ? SIDE_SERVER : SIDE_CLIENT;
    if (relay->has_failed[survivor] || relay_fd(relay, survivor) < 0)
        return true;
    // A reset throws away what TCP still has queued. A unix socket's peer keeps its queue.
    const struct tls_session *tls = relay_tls(relay, survivor);
    return relay_is_finished(relay, other_side(survivor)) &&
           !(tls && tls_kernel_holds_records(tls)) &&
           (!relay_is_tcp(relay, survivor) || socket_unsent(relay_fd(relay, survivor)) == 0);
}

static int wanted_events(const struct relay *relay, enum side side)
{
    const struct direction *inward = &relay->directions[other_side(side)];
    if (relay_fd(relay, side) < 0)
        return 0;
    // A direction that waits for the kernel may not write either.
    bool is_held = inward->is_paused && relay_kernel(relay);
    bool has_output = (inward->pending && !is_held) || owes_tls_output(relay, side) ||
                      (relay_file(relay) && file_source_wants_turn(relay_file(relay)));
    return (relay_may_read(relay, side) ? EV_READ : 0) | (has_output ? EV_WRITE : 0);
}

static void watch(struct ev_loop *loop, ev_io *socket, int events)
{
    int waiting = io_watch(loop, socket, events) & events;
    if (waiting)
        ev_feed_event(loop, socket, waiting | EV_DEQUEUED);
}

static void drop_undeliverable(struct relay_context *context, struct relay *relay)
{
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++)
        if (relay->has_failed[side])
            transfer_drop(context, &relay->directions[other_side(side)]);
}

// The end of a TLS stream can come in one read with its last bytes, and then no event follows.
static void take_tls_ends(struct relay_context *context, struct relay *relay)
{
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        const struct tls_session *tls = relay_tls(relay, side);
        if (tls && tls_read_is_over(tls) && wanted_events(relay, side) & EV_READ) {
            transfer_read(context, relay, side);
            drop_undeliverable(context, relay);
        }
    }
}

void relay_settle(struct relay_context *context, struct relay *relay)
{
    drop_undeliverable(context, relay);
    if (relay_extra(relay)) {
        take_tls_ends(context, relay);
        kernel_path_settle(context, relay);
    }
    if (is_over(relay)) {
        context->callbacks->on_end(relay, (enum close_reason)relay->abort_reason);
        return;
    }
    if (relay_is_aborting(relay) || relay_is_half_closed(relay))
        context->callbacks->on_ending(relay);
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++)
        watch(context->loop, &relay->sockets[side], wanted_events(relay, side));
    // Activity only moves the deadline later, and then the timer is left to fire early.
    nanoseconds delay = deadline_next(context, relay) - context->now;
    if (delay < DURATION_OFF / 2 &&
        (!ev_is_active(&relay->timer) ||
         to_seconds(delay + TIMER_SLACK) < ev_timer_remaining(context->loop, &relay->timer)))
        timeout_restart(context->loop, &relay->timer, delay);
}

static void on_writable(struct relay_context *context, struct relay *relay, enum side side)
{
    if (relay->directions[other_side(side)].pending) {
        transfer_flush(context, relay, other_side(side));
    } else if (owes_tls_output(relay, side)) {
        int error = tls_flush(relay_tls(relay, side));
        if (error)
            relay_fail(relay, side, error);
    } else {
        file_source_take_turn(relay_file(relay));
    }
}

// From one such state to the next, only the deadline moves, and only to later.
static inline bool is_flowing(const struct relay *relay)
{
    return !relay_extra(relay) && !relay_is_aborting(relay) && relay_may_read(relay, SIDE_CLIENT) &&
           relay_may_read(relay, SIDE_SERVER);
}

static void on_socket(struct ev_loop *loop, struct relay *relay, enum side side, int events)
{
    struct relay_context *context = context_of(loop);
    if (!(events & EV_DEQUEUED) && ready_queue_has_others(loop, &context->ready_queue)) {
        bool is_stream = relay->directions[events & EV_READ ? side : other_side(side)].is_streaming;
        ready_queue_join(loop, &context->ready_queue,
                         (struct ready_socket){&relay->sockets[side], events, is_stream});
        return;
    }
    context->now = clock_now();
    if ((events & ~EV_DEQUEUED) == EV_READ && is_flowing(relay)) {
        transfer_read(context, relay, side);
        if (!is_flowing(relay))
            relay_settle(context, relay);
        return;
    }
    if (events & EV_ERROR)
        relay_fail(relay, side, -ENOMEM);
    else if (events & wanted_events(relay, side) & EV_WRITE)
        on_writable(context, relay, side);
    if (!(events & EV_ERROR) && events & wanted_events(relay, side) & EV_READ)
        transfer_read(context, relay, side);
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
    if (relay_coalesces(relay))
        coalesce_tick(context, relay);
    enum close_reason reason = deadline_check(context, relay);
    if (reason == CLOSE_NONE)
        relay_settle(context, relay);
    else
        context->callbacks->on_end(relay, reason);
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

int relay_attach_file(struct relay_context *context, struct relay *relay, const char *path)
{
    struct relay_extra *extra = relay_need_extra(relay);
    if (extra)
        extra->file = file_source_new(context, relay, path);
    return extra && extra->file ? 0 : -ENOMEM;
}

int relay_attach_tls(struct relay *relay, enum side side, struct tls_session *session)
{
    if (!session || !relay_need_extra(relay)) {
        tls_session_free(session);
        return -ENOMEM;
    }
    relay_extra(relay)->tls[side] = session;
    return 0;
}

void relay_start(struct relay_context *context, struct relay *relay, struct bytes first)
{
    context->now = clock_now();
    relay->directions[SIDE_CLIENT].moved_at = context->now;
    relay->directions[SIDE_SERVER].moved_at = context->now;
    if (relay->conf->mode == RELAY_KERNEL && context->sockmap && relay_is_tcp(relay, SIDE_CLIENT) &&
        relay_is_tcp(relay, SIDE_SERVER) && relay_need_extra(relay))
        relay_extra(relay)->wants_kernel = true;
    if ((relay->conf->bandwidth || relay->conf->coalesce != DURATION_OFF) &&
        !relay_need_extra(relay))
        relay_fail(relay, SIDE_CLIENT, -ENOMEM);
    else if (first.length && !relay_file(relay) && !relay_is_aborting(relay))
        transfer_take(context, relay, SIDE_CLIENT, (const uint8_t *)first.data, first.length);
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
        tls_session_free(relay_tls(relay, side));
        if (relay_file(relay))
            file_source_free(relay_file(relay));
        else
            close(relay_fd(relay, side));
    }
    kernel_path_free(relay_kernel(relay));
    free(relay_extra(relay));
    relay->timer.data = NULL;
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
           (relay_kernel(relay) ? kernel_path_unconfirmed(relay, sender) : 0);
}

void relay_catch_up(struct relay *relay)
{
    for (enum side sender = SIDE_CLIENT; relay_kernel(relay) && sender <= SIDE_SERVER; sender++)
        kernel_path_catch_up(relay, sender);
}

void relay_prepare_to_observe(struct relay *relay)
{
    if (relay_kernel(relay))
        kernel_path_hold(relay);
}

uint64_t relay_queued(const struct relay *relay, enum side sender)
{
    enum side receiver = other_side(sender);
    uint64_t unsent = relay_is_tcp(relay, receiver) ? socket_unsent(relay_fd(relay, receiver)) : 0;
    // A FIN that waits behind them counts as one more.
    if (unsent > 0 && relay_is_finished(relay, sender) && !relay_is_aborting(relay))
        unsent--;
    uint64_t with_us = relay->directions[sender].offset - relay_delivered(relay, sender);
    return socket_unread(relay_fd(relay, sender)) + with_us + unsent;
}

const char *byte_path_word(enum byte_path path)
{
    return (const char *const[PATH_COUNT]){"splice", "copy", "sendfile", "kernel"}[path];
}

const char *relay_call_word(enum relay_call call)
{
    return (const char *const[CALL_COUNT]){"splice", "recv", "send", "sendfile"}[call];
}
