// libev runs pending watchers last in, first out. Feeding them to it once more turns that round.
#include "spliced/relay/turn_order.h"

#define FIRST_CAPACITY 64

static void feed(struct ev_loop *loop, const struct turn_place *place)
{
    ev_feed_event(loop, place->socket, place->events | EV_HAS_TURN);
}

static void feed_all(struct ev_loop *loop, struct turn_order *order)
{
    for (size_t i = 0; i < order->count; i++)
        if (order->places[i].is_stream)
            feed(loop, &order->places[i]);
    for (size_t i = 0; i < order->count; i++)
        if (!order->places[i].is_stream)
            feed(loop, &order->places[i]);
    order->count = 0;
}

static void on_call(struct ev_loop *loop, ev_check *call, UNUSED int events)
{
    feed_all(loop, CONTAINER_OF(call, struct turn_order, call));
}

void turn_order_init(struct turn_order *order)
{
    *order = (struct turn_order){0};
    ev_init(&order->call, on_call);
    ev_set_priority(&order->call, TURN_ORDER_PRIORITY - 1);
}

void turn_order_free(struct turn_order *order)
{
    free(order->places);
}

static bool grow(struct turn_order *order)
{
    size_t capacity = MAX(2 * order->capacity, FIRST_CAPACITY);
    struct turn_place *places = reallocarray(order->places, capacity, sizeof(*places));
    if (places) {
        order->places = places;
        order->capacity = capacity;
    }
    return places;
}

void turn_order_join(struct ev_loop *loop, struct turn_order *order, struct turn_place place)
{
    if (order->count == order->capacity && !grow(order)) {
        feed_all(loop, order);
        feed(loop, &place);
        return;
    }
    if (order->count == 0)
        ev_feed_event(loop, &order->call, EV_CUSTOM);
    order->places[order->count++] = place;
}
