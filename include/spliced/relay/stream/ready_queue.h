// The order in which one turn of the loop serves sockets. libev would serve last those that have
// waited longest. Here they come first, and messages go before streams. For the relay's own use.
#pragma once

#include <ev.h>

#include "spliced/base/basics.h"

// Of the watchers, and of no others: nothing else may run while they line up.
#define READY_QUEUE_PRIORITY EV_MAXPRI
// Among the events when it is the watcher's turn.
#define EV_DEQUEUED EV_CUSTOM

struct ready_queue {
    ev_check call; // never started, only fed
    size_t count, capacity;
    struct ready_socket {
        ev_io *socket;
        int events;
        bool is_stream;
    } * sockets;
};

void ready_queue_init(struct ready_queue *queue);
void ready_queue_free(struct ready_queue *queue);

// From a watcher's callback. If not, it need not join.
static inline bool ready_queue_has_others(struct ev_loop *loop, const struct ready_queue *queue)
{
    return queue->count > 0 || ev_pending_count(loop) > 0;
}

// From the watcher's callback, which then runs again, unless the watcher is stopped first.
void ready_queue_join(struct ev_loop *loop, struct ready_queue *queue, struct ready_socket ready);
