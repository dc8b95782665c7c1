// When a socket is read, and how the kernel's drops are counted.
//
// A socket is read when it is readable. With `coalesce`, one that gets datagrams in quick
// succession is read by a timer, until a read finds nothing. A bulk transfer gets a very short
// wait in any case. Otherwise a worker that keeps up would wake for every few datagrams.
//
// The kernel drops datagrams only from a full buffer, so its count is polled only for sockets that
// have just given a large read.
#include <linux/sock_diag.h>
#include <sys/timerfd.h>

#include "relay/datagram/context.h"
#include "spliced/base/loop.h"
#include "spliced/base/timer.h"

#define POLL_PERIOD (100 * MILLISECOND)
// A full buffer of the smallest size holds at least this many datagrams, or this many bytes.
#define LARGE_READ_COUNT 3
#define LARGE_READ_BYTES (4 * KIB)
// What a gigabit link adds to a buffer in a microsecond, counted as the kernel does, and doubled.
#define BUFFER_PER_MICROSECOND 400
#define BULK_WAIT (50 * MICROSECOND)
#define BULK_DATAGRAM_SIZE 1000

static void unlist(struct socket_list *list, const struct datagram_socket *socket)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i] == socket)
            list->items[i] = list->items[--list->count];
}

void datagram_socket_count_kernel_drops(struct datagram_socket *socket)
{
    uint32_t info[SK_MEMINFO_VARS];
    if (getsockopt(socket->io.fd, SOL_SOCKET, SO_MEMINFO, info, &(socklen_t){sizeof(info)}) < 0)
        return;
    counter_add(&socket->counts->dropped[DROP_RECEIVE_BUFFER_FULL],
                info[SK_MEMINFO_DROPS] - socket->kernel_drops);
    socket->kernel_drops = info[SK_MEMINFO_DROPS];
}

static void poll_all(struct datagram_context *context)
{
    while (context->polled.count) {
        struct datagram_socket *socket = context->polled.items[--context->polled.count];
        socket->is_polled = false;
        datagram_socket_count_kernel_drops(socket);
        // libev stops a watcher for which epoll had no room.
        if (socket->watch == DATAGRAM_WATCHED)
            io_watch(context->loop, &socket->io, EV_READ);
    }
}

static void poll_soon(struct datagram_context *context)
{
    if (!ev_is_active(&context->poll))
        timer_restart(context->loop, &context->poll, POLL_PERIOD);
}

static void close_coalesce_timer(struct datagram_context *context)
{
    ev_io_stop(context->loop, &context->coalesce_timer);
    close_fd(&context->coalesce_timer.fd);
    context->coalesce_until = 0;
}

static void on_poll(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct datagram_context *context = CONTAINER_OF(timer, struct datagram_context, poll);
    poll_all(context);
    if (context->coalescing.count)
        poll_soon(context);
    else
        close_coalesce_timer(context);
}

static void poll_later(struct datagram_context *context, struct datagram_socket *socket)
{
    if (socket->is_polled)
        return;
    if (context->polled.count == MAX_LISTED_SOCKETS)
        poll_all(context);
    socket->is_polled = true;
    context->polled.items[context->polled.count++] = socket;
    poll_soon(context);
}

static void on_coalesce_timer(struct ev_loop *loop, ev_io *timer, UNUSED int events)
{
    struct datagram_context *context = CONTAINER_OF(timer, struct datagram_context, coalesce_timer);
    context->coalesce_until = 0;
    // An owner may stop other sockets, so they are all told before any of them runs.
    struct socket_list *list = &context->coalescing;
    for (size_t i = 0; i < list->count; i++) {
        list->items[i]->watch = DATAGRAM_WATCHED;
        io_watch(loop, &list->items[i]->io, EV_READ);
        ev_feed_event(loop, &list->items[i]->io, EV_READ);
    }
    // Setting the timer again clears it, so it needs stopping only once nobody has done that.
    if (list->count == 0)
        timerfd_settime(timer->fd, 0, &(struct itimerspec){0}, NULL);
    list->count = 0;
}

// If there is no timer to be had, the socket stays watched.
static void read_later(struct datagram_context *context, struct datagram_socket *socket,
                       nanoseconds until)
{
    ev_io *timer = &context->coalesce_timer;
    if (timer->fd < 0)
        ev_io_set(timer, timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC), EV_READ);
    if (timer->fd < 0 || context->coalescing.count == MAX_LISTED_SOCKETS)
        return;
    if (!context->coalesce_until || until < context->coalesce_until) {
        struct itimerspec setting = {.it_value = to_timespec(until)};
        if (timerfd_settime(timer->fd, TFD_TIMER_ABSTIME, &setting, NULL) < 0)
            return;
        context->coalesce_until = until;
    }
    io_watch(context->loop, timer, EV_READ);
    poll_soon(context);
    ev_io_stop(context->loop, &socket->io);
    socket->watch = DATAGRAM_COALESCING;
    context->coalescing.items[context->coalescing.count++] = socket;
}

// Several large datagrams from one sender, which GRO has not joined.
static bool is_bulk(const struct datagram_socket *socket, const struct datagram_batch *batch)
{
    if (batch->count < LARGE_READ_COUNT)
        return false;
    const struct datagram_run *first = batch->runs;
    const struct datagram_run *last = first + batch->count - 1;
    return first->count == 1 && first->segment >= BULK_DATAGRAM_SIZE &&
           last->segment >= BULK_DATAGRAM_SIZE &&
           (socket->peer == SIDE_SERVER || datagram_paths_are_equal(&first->path, &last->path));
}

// How long to wait before the next read; 0 for not at all.
static nanoseconds wait_after(struct datagram_socket *socket, const struct datagram_batch *batch)
{
    if (!socket->coalesce)
        return is_bulk(socket, batch) ? BULK_WAIT : 0;
    uint32_t now = (uint32_t)(batch->now / MICROSECOND);
    bool is_dense = now - socket->read_at < socket->coalesce || batch->count > 1;
    socket->read_at = now;
    return is_dense && batch->count ? socket->coalesce * MICROSECOND : 0;
}

void datagram_socket_note_read(struct datagram_context *context, struct datagram_socket *socket,
                               const struct datagram_batch *batch, bool is_full)
{
    size_t bytes = 0;
    for (size_t i = 0; i < MIN(batch->count, LARGE_READ_COUNT); i++)
        bytes += batch->runs[i].rest.length;
    if (batch->count >= LARGE_READ_COUNT || bytes >= LARGE_READ_BYTES || !ev_is_active(&socket->io))
        poll_later(context, socket);
    nanoseconds wait = wait_after(socket, batch);
    // A watcher that epoll has refused waits for the poll, so that the loop does not spin.
    if (wait && !is_full && ev_is_active(&socket->io))
        read_later(context, socket, batch->now + wait);
}

void datagram_socket_init(struct datagram_socket *socket, int fd, int family, enum side peer,
                          void (*on_ready)(struct ev_loop *, ev_io *, int))
{
    *socket = (struct datagram_socket){.peer = peer, .is_ipv6 = family == AF_INET6};
    ev_io_init(&socket->io, on_ready, fd, EV_READ);
}

// The wait is kept so short that a burst cannot fill the buffer meanwhile.
void datagram_socket_coalesce(struct datagram_socket *socket, nanoseconds longest)
{
    int buffer = 0;
    if (longest < DURATION_OFF)
        getsockopt(socket->io.fd, SOL_SOCKET, SO_RCVBUF, &buffer, &(socklen_t){sizeof(buffer)});
    socket->coalesce = (uint32_t)MIN(longest / MICROSECOND, buffer / BUFFER_PER_MICROSECOND);
}

void datagram_socket_watch(struct datagram_context *context, struct datagram_socket *socket)
{
    if (socket->watch == DATAGRAM_COALESCING)
        unlist(&context->coalescing, socket);
    socket->watch = DATAGRAM_WATCHED;
    io_watch(context->loop, &socket->io, EV_READ);
}

void datagram_socket_settle(struct datagram_context *context, struct datagram_socket *socket)
{
    if (socket->first_queued)
        datagram_flush(context);
    if (!socket->is_polled)
        return;
    unlist(&context->polled, socket);
    socket->is_polled = false;
    datagram_socket_count_kernel_drops(socket);
}

void datagram_socket_stop(struct datagram_context *context, struct datagram_socket *socket)
{
    datagram_socket_settle(context, socket);
    if (socket->watch == DATAGRAM_COALESCING)
        unlist(&context->coalescing, socket);
    socket->watch = DATAGRAM_STOPPED;
    ev_io_stop(context->loop, &socket->io);
}

static void on_flush(UNUSED struct ev_loop *loop, ev_check *flush, UNUSED int events)
{
    datagram_flush(CONTAINER_OF(flush, struct datagram_context, flush));
}

struct datagram_context *datagram_context_new(struct ev_loop *loop)
{
    // Most of this is never touched, and so takes no memory.
    struct datagram_context *context = calloc(1, sizeof(*context));
    if (!context)
        return NULL;
    context->loop = loop;
    datagram_slots_init(context);
    ev_init(&context->flush, on_flush);
    ev_set_priority(&context->flush, -1);
    ev_init(&context->poll, on_poll);
    ev_io_init(&context->coalesce_timer, on_coalesce_timer, -1, EV_READ);
    return context;
}

void datagram_context_free(struct datagram_context *context)
{
    if (!context)
        return;
    ev_clear_pending(context->loop, &context->flush);
    ev_timer_stop(context->loop, &context->poll);
    ev_timer_stop(context->loop, &context->release);
    close_coalesce_timer(context);
    free(context);
}
