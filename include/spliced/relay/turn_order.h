// The order in which one turn of the loop serves sockets. libev would serve last those that have
// waited longest. Here they come first, and messages go before streams. For the relay's own use.
#pragma once

#include <ev.h>

#include "spliced/base/basics.h"

// Of the watchers, and of no others: nothing else may run while they line up.
#define TURN_ORDER_PRIORITY EV_MAXPRI
// Among the events when it is the watcher's turn.
#define EV_HAS_TURN EV_CUSTOM

struct turn_order {
    ev_check call; // never started, only fed
    size_t count, capacity;
    struct turn_place {
        ev_io *socket;
        int events;
        bool is_stream;
    } * places;
};

void turn_order_init(struct turn_order *order);
void turn_order_free(struct turn_order *order);

// From a watcher's callback. If not, it need not join.
static inline bool turn_order_has_others(struct ev_loop *loop, const struct turn_order *order)
{
    return order->count > 0 || ev_pending_count(loop) > 0;
}

// From the watcher's callback, which then runs again, unless the watcher is stopped first.
void turn_order_join(struct ev_loop *loop, struct turn_order *order, struct turn_place place);
