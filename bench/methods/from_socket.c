// Socket to socket: each wake-up is one read, and the writes that pass it on.
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "transfer.h"

#define MAX_COPY (256 * KIB)

size_t await_message(struct transfer *transfer)
{
    // Without a low-water mark, a large message would wake the relay for each of its segments.
    int due = transfer->size ? (int)(transfer->size - transfer->stats.bytes % transfer->size) : 1;
    if (due != transfer->low_water)
        or_exit(
            COUNTED(transfer, setsockopt(transfer->in, SOL_SOCKET, SO_RCVLOWAT, &due, sizeof due)),
            "SO_RCVLOWAT");
    transfer->low_water = due;
    struct epoll_event event;
    or_exit(COUNTED(transfer, epoll_wait(transfer->poller, &event, 1, -1)), "epoll_wait");
    transfer->stats.wake_ups++;
    // A proxy does not know a message's size.
    return MAX_SIZE;
}

static size_t copy(struct transfer *transfer, size_t length)
{
    length = MIN(length, MAX(MAX_COPY, transfer->size));
    length = or_exit(COUNTED(transfer, recv(transfer->in, transfer->buffer, length, MSG_DONTWAIT)),
                     "recv");
    return write_out(transfer, transfer->buffer, length);
}

static size_t fill_pipe(struct transfer *transfer, size_t length)
{
    return or_exit(
        COUNTED(transfer, splice(transfer->in, NULL, transfer->pipe[1], NULL, length, 0)),
        "splice from the socket");
}

static size_t splice_socket(struct transfer *transfer, size_t length)
{
    return empty_pipe(transfer, transfer->pipe[0], transfer->out, fill_pipe(transfer, length));
}

static void prepare_mirror(struct transfer *transfer)
{
    prepare_pipe(transfer);
    open_pipe(transfer->mirror);
    transfer->discard = (int)or_exit(open("/dev/null", O_WRONLY | O_CLOEXEC), "opening /dev/null");
}

static size_t splice_and_tee(struct transfer *transfer, size_t length)
{
    length = fill_pipe(transfer, length);
    // tee starts at the pipe's head, so what it took has to leave before the next call.
    for (size_t left = length; left;) {
        size_t teed =
            or_exit(COUNTED(transfer, tee(transfer->pipe[0], transfer->mirror[1], left, 0)), "tee");
        left -= empty_pipe(transfer, transfer->pipe[0], transfer->out, teed);
        empty_pipe(transfer, transfer->mirror[0], transfer->discard, teed);
    }
    return length;
}

const struct method socket_methods[] = {
    {"copy", NULL, copy, NULL},
    {"splice", prepare_pipe, splice_socket, NULL},
    {"splice+tee", prepare_mirror, splice_and_tee, NULL},
    {0},
};
