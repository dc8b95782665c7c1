// What libev needs of us to get through a shortage.
//
// When epoll has no room for a socket, libev stops its watcher and calls it with EV_ERROR. Every
// callback must then give up or start the watcher again later, or its socket is never heard again.
#pragma once

#include <ev.h>

// A loop for a thread that takes no signals, or NULL.
static inline struct ev_loop *loop_new(void)
{
    return ev_loop_new(EVBACKEND_EPOLL | EVFLAG_NOENV | EVFLAG_NOSIGMASK);
}

// libev aborts when one of its tables cannot grow. After this, it first waits some seconds for
// memory, and its loop stands still meanwhile.
void loops_wait_for_memory(void);

// Without this, EV_ERROR is delivered only with the next event. The loop must have a mailbox.
void loop_report_errors_at_once(struct ev_loop *loop);

// Its epoll descriptor. `other` is any other loop of this thread.
int loop_descriptor(struct ev_loop *loop, struct ev_loop *other);
