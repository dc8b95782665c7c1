// Decides which worker accepts next, where the kernel does not: on a socket that all workers share,
// and at the connection limit. Clients wait in the kernel's queue meanwhile, so none is ever tied
// to a worker that is busy.
#pragma once

#include <ev.h>

#include "spliced/base/clock.h"
#include "spliced/base/list.h"

// How long a worker that has been woken may take before the others go on without it.
#define ACCEPT_TIMEOUT (5 * MILLISECOND)

struct acceptor;
struct proxy;
struct worker;

// One worker's part.
struct accept_state {
    struct list paused;   // acceptors that wait for room, in the order of their turns
    struct list yielding; // acceptors that leave their clients to a worker with fewer
    ev_timer retry, end_yield;
    ev_async wake;

    // Other workers touch these.
    _Atomic unsigned connections;
    _Atomic nanoseconds woken_at;      // 0 once it has answered
    _Atomic nanoseconds waiting_since; // 0 unless it waits for room
};

// Wakes a worker that has clearly fewer connections and serves the same socket, if there is one.
bool accept_balance_wake_lighter(const struct acceptor *acceptor);

// A worker that waits already keeps its turn.
void accept_balance_set_waiting(struct worker *worker, bool is_waiting);

// For when there is room: wakes the worker that has waited longest, if any waits.
void accept_balance_wake_waiter(struct proxy *proxy);
