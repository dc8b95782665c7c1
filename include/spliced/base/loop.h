// Helpers for libev, mostly for running short of memory.
//
// When epoll has no room for a socket, libev stops the watcher and calls it with EV_ERROR. Every
// callback must then fail, or start the watcher again later. Otherwise the socket gets no more
// events. Start it again with io_watch: ev_io_start has no effect on epoll if it comes too soon.
#pragma once

#include <ev.h>
#include <stdbool.h>

// A loop for a thread that takes no signals, or NULL with errno set. If epoll has no room for the
// descriptor that wakes the loop, this first waits some seconds for room.
struct ev_loop *loop_new(void);

// The same for the main thread's loop, which takes the signals and reaps the children.
struct ev_loop *loop_new_main(void);

// libev aborts when one of its tables cannot grow. After this call, it first waits some seconds for
// memory. The loop is blocked meanwhile.
void loops_wait_for_memory(void);

// Without this, EV_ERROR is delivered only with the next event. The loop must have a mailbox.
void loop_report_errors_at_once(struct ev_loop *loop);

// That sets this as libev's release callback. A callback that replaces it must call it.
void loop_before_sleep(struct ev_loop *loop);

// The loop's epoll descriptor. `other` is any other loop of this thread.
int loop_descriptor(struct ev_loop *loop, struct ev_loop *other);

// Whether libev has stopped a watcher that io_watch started, because epoll had no room for it.
static inline bool io_was_refused(const ev_io *io)
{
    return !ev_is_active(io) && io->events & (EV_READ | EV_WRITE);
}

// Makes the watcher wait for exactly these events, or stops it if there are none. Changes that
// cancel out within one iteration of the loop cost no system call. A change discards the events
// that were waiting to be delivered, and returns them.
static inline int io_watch(struct ev_loop *loop, ev_io *io, int events)
{
    int before = io->events & (EV_READ | EV_WRITE);
    if (ev_is_active(io) ? events == before : !events && !ev_is_pending(io))
        return 0;
    // If libev has just stopped the watcher, it still believes that the socket is in epoll.
    if (io_was_refused(io))
        ev_io_set(io, io->fd, 0);
    int discarded = ev_clear_pending(loop, io);
    ev_io_stop(loop, io);
    ev_io_modify(io, events);
    if (events)
        ev_io_start(loop, io);
    return discarded;
}

// For the child of a fork, which must not use its parent's epoll set.
static inline void io_move(struct ev_loop *from, struct ev_loop *to, ev_io *io)
{
    if (!ev_is_active(io))
        return;
    ev_io_stop(from, io);
    ev_io_start(to, io);
}
