// libev runs pending watchers last in, first out. Feeding them to it once more reverses that order.
#include "spliced/relay/stream/ready_queue.h"

#include <errno.h>

#define FIRST_CAPACITY 64

static void feed(struct ev_loop *loop, const struct ready_socket *ready)
{
    ev_feed_event(loop, ready->socket, ready->events | EV_DEQUEUED);
}

static void feed_all(struct ev_loop *loop, struct ready_queue *queue)
{
    for (size_t i = 0; i < queue->count; i++)
        if (queue->sockets[i].is_stream)
            feed(loop, &queue->sockets[i]);
    for (size_t i = 0; i < queue->count; i++)
        if (!queue->sockets[i].is_stream)
            feed(loop, &queue->sockets[i]);
    queue->count = 0;
}

static void on_call(struct ev_loop *loop, ev_check *call, UNUSED int events)
{
    feed_all(loop, CONTAINER_OF(call, struct ready_queue, call));
}

void ready_queue_init(struct ready_queue *queue)
{
    *queue = (struct ready_queue){0};
    ev_init(&queue->call, on_call);
    ev_set_priority(&queue->call, READY_QUEUE_PRIORITY - 1);
}

void ready_queue_free(struct ready_queue *queue)
{
    free(queue->sockets);
}

static int grow(struct ready_queue *queue)
{
    size_t capacity = MAX(2 * queue->capacity, FIRST_CAPACITY);
    struct ready_socket *sockets = reallocarray(queue->sockets, capacity, sizeof(*sockets));
    if (!sockets)
        return -ENOMEM;
    queue->sockets = sockets;
    queue->capacity = capacity;
    return 0;
}

void ready_queue_join(struct ev_loop *loop, struct ready_queue *queue, struct ready_socket ready)
{
    if (queue->count == queue->capacity && grow(queue) < 0) {
        feed_all(loop, queue);
        feed(loop, &ready);
        return;
    }
    if (queue->count == 0)
        ev_feed_event(loop, &queue->call, EV_CUSTOM);
    queue->sockets[queue->count++] = ready;
}
