// A turn reads and at once writes, by splice through a borrowed pipe or by a copy through the
// worker's buffer. It reads again only while reads come back full, up to a fair share: the loop is
// level-triggered, so whatever is left brings another turn, and no read is spent on EAGAIN.
// What the receiver does not take stays pending, and nothing more is read until that has gone.
#include "relay/stream/transfer.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>

#include "relay/stream/bandwidth.h"
#include "spliced/base/socket.h"

#define FAIR_SHARE (2 * MIB)
// A stream's turn is a wait for everyone else, so it is shorter while some exchange small messages.
#define CONTENDED_QUOTA (256 * KIB)
#define CONTENDED_PERIOD (5 * MILLISECOND)

// `auto` starts to splice after one large read, and stops after some small ones in a row.
// Large is the break-even that `./run bench methods` finds. Below it the two cost about the same.
#define FIRST_READ (64 * KIB)
#define LARGE_READ (48 * KIB)
#define SMALL_READ (8 * KIB)
#define SMALL_READS_TO_STOP 4

struct turn {
    struct relay_context *context;
    struct relay *relay;
    struct direction *direction;
    enum side sender, receiver;
    size_t moved, share;
};

static struct turn begin_turn(struct relay_context *context, struct relay *relay, enum side sender)
{
    return (struct turn){
        .context = context,
        .relay = relay,
        .direction = &relay->directions[sender],
        .sender = sender,
        .receiver = other_side(sender),
        .share = context->now - context->last_small_message_at < CONTENDED_PERIOD ? CONTENDED_QUOTA
                                                                                  : FAIR_SHARE,
    };
}

static bool is_passing_error(int error)
{
    return error == -EAGAIN || error == -EINTR;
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

// Takes the result of a write. Returns how many bytes it moved.
static size_t note_written(struct turn *turn, enum byte_path path, ssize_t written)
{
    if (written < 0) {
        if (!is_passing_error(-errno))
            relay_fail(turn->relay, turn->receiver, -errno);
        return 0;
    }
    turn->direction->pending -= (uint32_t)written;
    turn->direction->moved_at = turn->context->now;
    relay_count_delivery(turn->relay, turn->sender, path, (uint64_t)written);
    if (relay_kernel(turn->relay))
        kernel_path_note_written(turn->relay, turn->sender, (size_t)written);
    if (path != PATH_COPY && relay_tls(turn->relay, turn->receiver))
        tls_note_direct_write(relay_tls(turn->relay, turn->receiver), (size_t)written);
    return (size_t)written;
}

static size_t send_pending(struct turn *turn, const uint8_t *bytes)
{
    if (relay_kernel(turn->relay) && !kernel_path_catch_up(turn->relay, turn->sender)) {
        kernel_path_wait(turn->relay, turn->sender, turn->context->now);
        return 0;
    }
    count_call(turn, CALL_SEND);
    turn->direction->is_corked = false;
    struct tls_session *tls = relay_tls(turn->relay, turn->receiver);
    size_t length = turn->direction->pending;
    ssize_t written = tls ? tls_write(tls, bytes, length)
                          : socket_send(relay_fd(turn->relay, turn->receiver), bytes, length);
    return note_written(turn, PATH_COPY, written);
}

static void splice_pending(struct turn *turn, bool expects_more)
{
    struct direction *direction = turn->direction;
    count_call(turn, CALL_SPLICE);
    direction->is_corked = expects_more;
    // The exact count: asking for more than the pipe holds can cork the tail.
    ssize_t written =
        splice(direction->buffer->read_fd, NULL, relay_fd(turn->relay, turn->receiver), NULL,
               direction->pending, SPLICE_F_NONBLOCK | (expects_more ? SPLICE_F_MORE : 0));
    note_written(turn, PATH_SPLICE, written);
}

static void pass_on_end(struct turn *turn)
{
    struct relay *relay = turn->relay;
    for (struct relay_observer *observer = relay->observers; observer; observer = observer->next)
        observer->calls->finished(observer, turn->sender);
    struct tls_session *tls = relay_tls(relay, turn->receiver);
    // A server that has ended its TLS stream may still be waiting for our FIN.
    if (turn->receiver == SIDE_SERVER)
        relay->has_shut_server_first = tls || !relay->directions[SIDE_SERVER].is_at_end;
    if (tls) {
        int error = tls_close_output(tls);
        if (error)
            relay_fail(relay, turn->receiver, error);
        return;
    }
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
    // A splice that ends short may have swallowed this socket's reset. The next write tells.
    if (turn->relay->directions[turn->receiver].pending && !relay_is_aborting(turn->relay))
        transfer_flush(turn->context, turn->relay, turn->receiver);
    turn->direction->is_at_end = true;
    turn->direction->moved_at = turn->context->now;
    if (!relay_is_aborting(turn->relay))
        pass_on_end(turn);
}

static void note_read_error(struct turn *turn, int error)
{
    if (is_passing_error(error))
        return;
    // The kernel hands out all received bytes before the error.
    turn->direction->is_at_end = true;
    relay_fail(turn->relay, turn->sender, error);
}

static void note_read(struct turn *turn, size_t length, bool is_full)
{
    struct direction *direction = turn->direction;
    if (relay_kernel(turn->relay))
        kernel_path_note_read(turn->relay, turn->sender, length);
    direction->offset += length;
    direction->pending = (uint32_t)length;
    direction->moved_at = turn->context->now;
    turn->moved += length;
    if (turn->relay->conf->bandwidth)
        bandwidth_note_read(turn->relay, turn->sender, length, turn->context->now);
    if (relay_coalesces(turn->relay))
        coalesce_note_read(turn->relay, turn->sender, length, turn->context->now);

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
           !relay_kernel(turn->relay) && !relay_tls(turn->relay, turn->sender) &&
           relay_takes_plain(turn->relay, turn->receiver);
}

// On a mapped socket, neither an end nor an error proves that all bytes before it have come.
static void note_mapped_stop(struct turn *turn, int error)
{
    struct relay *relay = turn->relay;
    bool is_passing = is_passing_error(error);
    if (error && !is_passing)
        relay_fail(relay, turn->sender, error);
    if (!is_passing && kernel_path_confirms_end(relay, turn->sender, turn->context->now))
        note_end(turn);
    else if (!is_passing || turn->moved == 0)
        kernel_path_wait(relay, turn->sender, turn->context->now);
}

// Reads into the worker's buffer. Returns 0 if there was nothing, for whatever reason.
static size_t receive(struct turn *turn, size_t max)
{
    count_call(turn, CALL_RECV);
    struct tls_session *tls = relay_tls(turn->relay, turn->sender);
    uint8_t *buffer = turn->context->buffer;
    ssize_t length = tls ? tls_read(tls, buffer, max)
                         : socket_receive(relay_fd(turn->relay, turn->sender), buffer, max);
    if (relay_kernel(turn->relay) && kernel_path_is_damaged(turn->relay, turn->sender)) {
        relay_fail(turn->relay, turn->sender, -ENOMEM);
        return 0;
    }
    if (length <= 0 && relay_kernel(turn->relay))
        note_mapped_stop(turn, length < 0 ? -errno : 0);
    else if (length < 0)
        note_read_error(turn, -errno);
    else if (length == 0)
        note_end(turn);
    return (size_t)MAX(length, 0);
}

static void pass_on_copy(struct turn *turn, const uint8_t *bytes, size_t length)
{
    struct direction *direction = turn->direction;
    size_t written = send_pending(turn, bytes);
    // After the send, so that watching adds no latency.
    for (struct relay_observer *at = turn->relay->observers; at; at = at->next)
        at->calls->copied(at, turn->sender, direction->offset - length, bytes, length);
    if (written == length)
        return;
    direction->buffer = pool_borrow_buffer(&turn->context->pool, bytes + written, length - written);
    if (!direction->buffer)
        relay_fail(turn->relay, turn->receiver, -ENOMEM);
}

// What is read may have to wait in a pipe or a buffer, so `socket-buffer` bounds it too.
static size_t read_allowance(const struct relay *relay, size_t wanted)
{
    uint64_t limit = relay->conf->socket_buffer;
    return bandwidth_allowance(relay, limit ? (size_t)MIN(wanted, limit) : wanted);
}

// The steps return whether the read came back full.

static bool copy_step(struct turn *turn)
{
    struct direction *direction = turn->direction;
    bool is_probing = turn->relay->conf->mode != RELAY_COPY &&
                      turn->relay->conf->mode != RELAY_SPLICE && !direction->is_streaming;
    size_t max = pool_read_allowance(
        &turn->context->pool,
        read_allowance(turn->relay, is_probing ? FIRST_READ : COPY_BUFFER_SIZE));
    // A read from TLS can overshoot by a record, and what it gives should fit into one write.
    if (max == COPY_BUFFER_SIZE && relay_tls(turn->relay, turn->sender))
        max -= TLS_RECORD_SIZE;
    size_t length = receive(turn, max);
    if (length == 0)
        return false;
    note_read(turn, length, length == max);
    if (length == max)
        direction->is_streaming = true;
    pass_on_copy(turn, turn->context->buffer, length);
    return length == max;
}

// What waits unsent leaves in bursts as acknowledgements come, and messages wait behind those.
// A short queue costs a lone stream more CPU, so it too is only for company.
static void limit_unsent(struct turn *turn)
{
    struct direction *direction = turn->direction;
    bool wants_limit = turn->share == CONTENDED_QUOTA && direction->is_streaming;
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
               read_allowance(turn->relay, MIN(pipe->capacity, turn->share)), SPLICE_F_NONBLOCK);
    if (result <= 0) {
        int error = result < 0 ? -errno : 0;
        pool_return(&turn->context->pool, pipe, true);
        // splice stops at an urgent byte, with EAGAIN on a readable socket or with a false EOF.
        // recv gets past it, and tells a real EOF.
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
    // Nothing would push out a record that kernel TLS has left open.
    splice_pending(turn,
                   is_full && turn->moved < turn->share && !relay_tls(turn->relay, turn->receiver));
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
    bool is_full = copy_step(turn);
    counter_add(&pool->shortage_bytes[pool->last_shortage], turn->moved - moved_before);
    return is_full;
}

// In one piece, since the CPU mispredicts each return that follows a system call.
__attribute__((flatten)) void transfer_read(struct relay_context *context, struct relay *relay,
                                            enum side sender)
{
    struct turn turn = begin_turn(context, relay, sender);
    struct direction *direction = turn.direction;
    if (relay->has_failed[turn.receiver] || relay_fd(relay, turn.receiver) < 0) {
        // Nobody will get this, but a peer that is blocked in a write may never read.
        nanoseconds moved_at = direction->moved_at;
        receive(&turn, COPY_BUFFER_SIZE);
        direction->moved_at = moved_at;
        return;
    }
    bool is_full;
    do {
        is_full = step(&turn);
    } while (is_full && direction->pending == 0 && !direction->is_paused &&
             turn.moved < turn.share);

    // A full pipe was no proof of more. Setting TCP_NODELAY again pushes the tail out.
    if (direction->is_corked && direction->pending == 0) {
        direction->is_corked = false;
        if (relay_is_tcp(relay, turn.receiver))
            socket_set(relay_fd(relay, turn.receiver), IPPROTO_TCP, TCP_NODELAY, 1);
    }
}

void transfer_flush(struct relay_context *context, struct relay *relay, enum side sender)
{
    struct turn turn = begin_turn(context, relay, sender);
    struct pending_buffer *buffer = turn.direction->buffer;
    if (pending_buffer_is_pipe(buffer))
        splice_pending(&turn, false);
    else
        buffer->start += (uint32_t)send_pending(&turn, buffer->bytes + buffer->start);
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
