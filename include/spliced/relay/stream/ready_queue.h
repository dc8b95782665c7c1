// Orders the sockets that are ready in one iteration of the loop. libev would serve the socket that
// has waited longest last. This queue serves it first, and serves small messages before streams.
#pragma once

#include <ev.h>

#include "spliced/base/basics.h"

// Only the relays' watchers may have this priority, so that nothing else runs while they queue.
#define READY_QUEUE_PRIORITY EV_MAXPRI
// Set in the events when the queue calls the watcher back.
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

// Call from a watcher's callback. If no other watcher is waiting, this one need not join.
static inline bool ready_queue_has_others(struct ev_loop *loop, const struct ready_queue *queue)
{
    return queue->count > 0 || ev_pending_count(loop) > 0;
}

// Call from the watcher's callback. The callback runs again later, unless the watcher is stopped.
void ready_queue_join(struct ev_loop *loop, struct ready_queue *queue, struct ready_socket ready);
