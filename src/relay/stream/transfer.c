// In a turn, a direction reads and then writes at once. It either splices through a borrowed pipe
// or copies through the worker's buffer. It reads again only after a full read, or if it expects
// the end, and only up to a quota. The loop is level-triggered, so any bytes left over cause
// another turn, and no read is wasted on EAGAIN. Bytes that the receiver does not take stay
// pending, and end the turn.
#include "relay/stream/transfer.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>

#include "relay/stream/timing_hooks.h"
#include "relay/stream/transfer_hooks.h"
#include "spliced/base/socket.h"

#define FULL_QUOTA (2 * MIB)
// Other connections wait during a turn, so turns are shorter while some exchange small messages.
#define CONTENDED_QUOTA (256 * KIB)
#define CONTENDED_PERIOD (5 * MILLISECOND)

// `auto` starts to splice after one large read, and stops after some small ones in a row.
// LARGE_READ is the break-even that `./run bench methods` finds. Below it, a splice saves nothing.
// Until it splices, `auto` reads at most UNDECIDED_READ at a time.
#define UNDECIDED_READ (64 * KIB)
#define LARGE_READ (48 * KIB)
#define SMALL_READ (8 * KIB)
#define SMALL_READS_TO_STOP 4

struct turn {
    struct relay_context *context;
    struct relay *relay;
    struct direction *direction;
    enum side sender, receiver;
    size_t moved, quota;
    bool has_extra; // whether to call the hooks
    bool may_batch;
    bool expects_end; // right after the bytes that were just read
};

static struct turn begin_turn(struct relay_context *context, struct relay *relay, enum side sender)
{
    return (struct turn){
        .context = context,
        .relay = relay,
        .direction = &relay->directions[sender],
        .sender = sender,
        .receiver = other_side(sender),
        .has_extra = relay->extra != NULL,
        .quota = context->now - context->last_small_message_at < CONTENDED_PERIOD ? CONTENDED_QUOTA
                                                                                  : FULL_QUOTA,
    };
}

static void count_call(const struct turn *turn, enum relay_call call)
{
    counter_add(&turn->context->calls[call], 1);
}

static void release_buffer(struct relay_context *context, struct direction *direction)
{
    if (direction->buffer)
        pool_return(&context->pool, direction->buffer, direction->pending == 0);
    direction->buffer = NULL;
}

void transfer_drop(struct relay_context *context, struct direction *direction)
{
    release_buffer(context, direction);
    direction->offset -= direction->pending;
    direction->pending = 0;
}

// `written` is a count or a negative errno. Returns how many bytes it moved.
static size_t note_written(struct turn *turn, enum byte_path path, ssize_t written)
{
    if (written < 0) {
        if (!error_is_transient((int)written))
            relay_fail(turn->relay, turn->receiver, (int)written);
        return 0;
    }
    turn->direction->pending -= (uint32_t)written;
    turn->direction->moved_at = turn->context->now;
    relay_count_delivery(turn->relay, turn->sender, path, (uint64_t)written);
    if (turn->has_extra)
        hook_note_written(turn->relay, turn->sender, path, (size_t)written);
    return (size_t)written;
}

static size_t send_pending(struct turn *turn, const uint8_t *bytes)
{
    struct relay *relay = turn->relay;
    if (turn->has_extra && hook_prepare_send(relay, turn->sender, turn->context->now) < 0)
        return 0;
    count_call(turn, CALL_SEND);
    turn->direction->is_corked = turn->expects_end;
    size_t length = turn->direction->pending;
    int fd = relay_fd(relay, turn->receiver);
    ssize_t written = turn->has_extra     ? hook_send(relay, turn->receiver, bytes, length)
                      : turn->expects_end ? count_or_errno(socket_send_corked(fd, bytes, length))
                                          : count_or_errno(socket_send(fd, bytes, length));
    return note_written(turn, PATH_COPY, written);
}

static void splice_pending(struct turn *turn, bool expects_more)
{
    struct direction *direction = turn->direction;
    count_call(turn, CALL_SPLICE);
    direction->is_corked = expects_more;
    // Ask for the exact count. Asking for more than the pipe holds can leave the last bytes corked.
    ssize_t written =
        splice(direction->buffer->read_fd, NULL, relay_fd(turn->relay, turn->receiver), NULL,
               direction->pending, SPLICE_F_NONBLOCK | (expects_more ? SPLICE_F_MORE : 0));
    note_written(turn, PATH_SPLICE, count_or_errno(written));
}

static void pass_on_end(struct turn *turn)
{
    struct relay *relay = turn->relay;
    for (struct relay_observer *observer = relay->observers; observer; observer = observer->next)
        observer->calls->finished(observer, turn->sender);
    if (turn->has_extra && hook_encrypts(relay, turn->receiver)) {
        hook_close_output(relay, turn->receiver);
        return;
    }
    if (turn->receiver == SIDE_SERVER)
        relay->has_shut_server_first = !relay->directions[SIDE_SERVER].is_at_end;
    if (!relay->directions[turn->receiver].is_at_end)
        turn->context->has_server_ended_first = turn->sender == SIDE_SERVER;
    turn->direction->is_corked = false; // the FIN pushes the bytes before it
    // If the other stream has ended too, the close that follows sends the FIN.
    if (!relay_is_finished(relay, turn->receiver) && relay_fd(relay, turn->receiver) >= 0 &&
        shutdown(relay_fd(relay, turn->receiver), SHUT_WR) < 0) {
        int error = error_is_our_shortage(-errno)
                        ? -errno
                        : socket_take_error(relay_fd(relay, turn->receiver));
        relay_fail(relay, turn->receiver, error ? error : -ECONNRESET);
    }
}

static void note_end(struct turn *turn)
{
    // A short splice to this socket may have consumed its reset error. Another write reveals that.
    if (turn->relay->directions[turn->receiver].pending && !relay_is_aborting(turn->relay))
        transfer_flush(turn->context, turn->relay, turn->receiver);
    if (turn->sender == SIDE_CLIENT)
        timing_note_client_end(turn->relay, turn->context->now);
    turn->direction->is_at_end = true;
    turn->direction->moved_at = turn->context->now;
    if (!relay_is_aborting(turn->relay))
        pass_on_end(turn);
}

static void note_read_error(struct turn *turn, int error)
{
    if (error_is_transient(error))
        return;
    // The kernel returns all received bytes before the error.
    turn->direction->is_at_end = true;
    relay_fail(turn->relay, turn->sender, error);
}

static void note_read(struct turn *turn, size_t length, bool is_full)
{
    struct direction *direction = turn->direction;
    timing_note_read(turn->context, turn->relay, turn->sender, turn->has_extra);
    if (turn->has_extra)
        hook_note_read(turn->relay, turn->sender, length, turn->context->now);
    direction->offset += length;
    direction->pending = (uint32_t)length;
    direction->moved_at = turn->context->now;
    turn->moved += length;

    if (length >= LARGE_READ)
        direction->is_streaming = true;
    if (length < SMALL_READ && !direction->is_streaming &&
        !turn->relay->directions[turn->receiver].is_streaming)
        turn->context->last_small_message_at = turn->context->now;
    if (length >= SMALL_READ || is_full)
        direction->small_reads = 0;
    else if (direction->is_streaming && ++direction->small_reads == SMALL_READS_TO_STOP)
        direction->is_streaming = false;
}

static bool wants_pipe(const struct turn *turn)
{
    enum relay_mode mode = turn->relay->conf->mode;
    return (mode == RELAY_SPLICE || (mode != RELAY_COPY && turn->direction->is_streaming)) &&
           (!turn->has_extra || hook_allows_splice(turn->relay, turn->sender));
}

// Reads into the worker's buffer. Returns 0 if there was nothing, for whatever reason.
static size_t receive(struct turn *turn, size_t max)
{
    count_call(turn, CALL_RECV);
    struct relay_context *context = turn->context;
    int fd = relay_fd(turn->relay, turn->sender);
    ssize_t length = turn->has_extra
                         ? hook_receive(context, turn->relay, turn->sender, max, turn->moved == 0)
                         : count_or_errno(socket_receive(fd, context->buffer, max));
    if (length < 0)
        note_read_error(turn, (int)length);
    else if (length == 0)
        note_end(turn);
    return (size_t)MAX(length, 0);
}

static void pass_on_copy(struct turn *turn, const uint8_t *bytes, size_t length)
{
    struct direction *direction = turn->direction;
    // Observers come after the send, so that they add no latency. The clock is read before it,
    // because the peer that the send wakes may take this CPU until it has answered.
    nanoseconds read_at = turn->relay->observers ? clock_wall() : 0;
    size_t written = send_pending(turn, bytes);
    for (struct relay_observer *at = turn->relay->observers; at; at = at->next) {
        at->read_at = read_at;
        at->calls->copied(at, turn->sender, direction->offset - length, bytes, length);
    }
    if (written == length)
        return;
    direction->buffer = pool_borrow_buffer(&turn->context->pool, bytes + written, length - written);
    if (!direction->buffer)
        relay_fail(turn->relay, turn->receiver, -ENOMEM);
}

// What is read may have to wait in a pipe or a buffer, so `socket-buffer` bounds it too.
static size_t read_allowance(const struct turn *turn, size_t wanted)
{
    uint64_t limit = turn->relay->conf->socket_buffer;
    size_t max = limit ? (size_t)MIN(wanted, limit) : wanted;
    return turn->has_extra ? hook_read_allowance(turn->relay, turn->sender, max) : max;
}

// Many servers answer once and close. Then the answer and the FIN can share a packet. A wrong guess
// costs two system calls and no delay, because the turn ends by pushing the answer out.
static bool is_end_likely(const struct turn *turn)
{
    return !turn->has_extra && turn->sender == SIDE_SERVER && turn->direction->offset == 0 &&
           turn->context->has_server_ended_first;
}

// A step is one read and its write. Each kind returns whether to read again.

static bool copy_step(struct turn *turn)
{
    struct direction *direction = turn->direction;
    bool is_undecided = turn->relay->conf->mode != RELAY_COPY &&
                        turn->relay->conf->mode != RELAY_SPLICE && !direction->is_streaming;
    size_t wanted = is_undecided ? UNDECIDED_READ : COPY_BUFFER_SIZE;
    size_t max = read_allowance(turn, pool_read_allowance(&turn->context->pool, wanted));
    size_t length = receive(turn, max);
    if (length == 0)
        return false;
    turn->expects_end = length < max && is_end_likely(turn);
    note_read(turn, length, length == max);
    if (length == max)
        direction->is_streaming = true;
    if (turn->may_batch && !turn->expects_end && length < max && length <= SEND_BATCH_LONGEST)
        send_batch_add(&turn->context->batch, turn->relay, turn->sender, turn->context->buffer,
                       length);
    else
        pass_on_copy(turn, turn->context->buffer, length);
    return length == max || turn->expects_end;
}

// Unsent bytes leave the socket in bursts as acknowledgements arrive, and delay small messages.
// A low TCP_NOTSENT_LOWAT costs CPU, so set it only while small messages share this worker.
static void limit_unsent(struct turn *turn)
{
    struct direction *direction = turn->direction;
    bool wants_limit = turn->quota == CONTENDED_QUOTA && direction->is_streaming;
    if (wants_limit != direction->limits_unsent && relay_is_tcp(turn->relay, turn->receiver))
        socket_set(relay_fd(turn->relay, turn->receiver), IPPROTO_TCP, TCP_NOTSENT_LOWAT,
                   wants_limit ? CONTENDED_QUOTA : 0);
    direction->limits_unsent = wants_limit;
}

static bool splice_step(struct turn *turn, struct pending_buffer *pipe)
{
    struct direction *direction = turn->direction;
    limit_unsent(turn);
    count_call(turn, CALL_SPLICE);
    ssize_t result =
        splice(relay_fd(turn->relay, turn->sender), NULL, pipe->write_fd, NULL,
               read_allowance(turn, MIN(pipe->capacity, turn->quota)), SPLICE_F_NONBLOCK);
    if (result <= 0) {
        int error = result < 0 ? -errno : 0;
        pool_return(&turn->context->pool, pipe, true);
        // splice stops at an urgent byte, with EAGAIN on a readable socket or with a false EOF.
        // recv skips the urgent byte, and reports only a real EOF.
        if (error == 0 || (error == -EAGAIN && turn->moved == 0))
            return copy_step(turn);
        note_read_error(turn, error);
        return false;
    }
    size_t length = (size_t)result;
    bool is_full = length == pipe->capacity;
    for (struct relay_observer *at = turn->relay->observers; at; at = at->next)
        at->calls->spliced(at, turn->sender, direction->offset, pipe, length);
    direction->buffer = pipe;
    note_read(turn, length, is_full);
    // TLS is never corked, because nothing would flush a record that the kernel has left open.
    bool may_cork = !turn->has_extra || !hook_encrypts(turn->relay, turn->receiver);
    splice_pending(turn, is_full && turn->moved < turn->quota && may_cork);
    if (direction->pending == 0)
        release_buffer(turn->context, direction);
    return is_full;
}

static bool step(struct turn *turn)
{
    if (!wants_pipe(turn))
        return copy_step(turn);
    struct pool *pool = &turn->context->pool;
    struct pending_buffer *pipe = pool_borrow_pipe(pool);
    if (pipe)
        return splice_step(turn, pipe);
    size_t moved_before = turn->moved;
    bool reads_again = copy_step(turn);
    counter_add(&pool->shortage_bytes[pool->last_shortage], turn->moved - moved_before);
    return reads_again;
}

static void read_turn(struct relay_context *context, struct relay *relay, enum side sender,
                      bool has_extra, bool may_batch)
{
    struct turn turn = begin_turn(context, relay, sender);
    turn.may_batch = may_batch;
    struct direction *direction = turn.direction;
    turn.has_extra = has_extra; // a constant, so the compiler drops the hooks from the plain copy
    if (relay->has_failed[turn.receiver] || relay_fd(relay, turn.receiver) < 0) {
        // Read and discard, because a peer that is blocked in a write might never read from us.
        nanoseconds moved_at = direction->moved_at;
        receive(&turn, COPY_BUFFER_SIZE);
        direction->moved_at = moved_at;
        return;
    }
    bool reads_again;
    do {
        reads_again = step(&turn);
    } while (reads_again && relay_may_read(relay, sender) && turn.moved < turn.quota);

    // More was expected, but nothing followed. Setting TCP_NODELAY again uncorks the socket.
    if (direction->is_corked && direction->pending == 0) {
        direction->is_corked = false;
        if (relay_is_tcp(relay, turn.receiver))
            socket_set(relay_fd(relay, turn.receiver), IPPROTO_TCP, TCP_NODELAY, 1);
    }
}

// Everything is inlined here, because the CPU mispredicts each return that follows a system call.
// The constant argument makes the compiler leave all hooks out of the plain relay's copy.
__attribute__((flatten)) void transfer_read(struct relay_context *context, struct relay *relay,
                                            enum side sender)
{
    if (relay->extra)
        read_turn(context, relay, sender, true, false);
    else
        read_turn(context, relay, sender, false, false);
}

__attribute__((flatten)) bool transfer_read_into_batch(struct relay_context *context,
                                                       struct relay *relay, enum side sender)
{
    size_t count = context->batch.count;
    read_turn(context, relay, sender, false, true);
    return context->batch.count > count;
}

__attribute__((flatten)) void transfer_send_batched(struct relay_context *context,
                                                    const struct batched_message *message)
{
    struct turn turn = begin_turn(context, message->relay, message->sender);
    turn.has_extra = false;
    pass_on_copy(&turn, context->batch.bytes + message->start, turn.direction->pending);
}

void transfer_flush(struct relay_context *context, struct relay *relay, enum side sender)
{
    struct turn turn = begin_turn(context, relay, sender);
    struct pending_buffer *buffer = turn.direction->buffer;
    nanoseconds blocked_at = turn.direction->moved_at;
    if (pending_buffer_is_pipe(buffer))
        splice_pending(&turn, false);
    else
        buffer->start += (uint32_t)send_pending(&turn, buffer->bytes + buffer->start);
    timing_note_blocked(relay, sender, blocked_at, turn.direction->moved_at);
    if (turn.direction->pending == 0)
        release_buffer(context, turn.direction);
}

void transfer_end(struct relay_context *context, struct relay *relay, enum side sender)
{
    struct turn turn = begin_turn(context, relay, sender);
    note_end(&turn);
}

void transfer_take(struct relay_context *context, struct relay *relay, enum side sender,
                   const uint8_t *bytes, size_t length)
{
    struct turn turn = begin_turn(context, relay, sender);
    note_read(&turn, length, true);
    if (bytes)
        pass_on_copy(&turn, bytes, length);
    else
        note_written(&turn, PATH_SENDFILE, (ssize_t)length);
}
