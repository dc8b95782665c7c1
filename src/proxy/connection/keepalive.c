#include "spliced/proxy/connection/keepalive.h"

#include "proxy/connection/stream_internal.h"
#include "spliced/base/socket.h"
#include "spliced/base/timer.h"

// With fewer connections than this, the timer would cost more than it saves.
#define QUICK_SUCCESSION MILLISECOND
#define SWEEP_DELAY (20 * MILLISECOND)

static void set_keepalive(struct stream *stream)
{
    stream->connection.owes_keepalive = false;
    nanoseconds idle = stream->connection.settings->relay.keepalive;
    if (idle != DURATION_OFF)
        socket_set_keepalive(relay_fd(&stream->relay, SIDE_SERVER), idle);
}

void keepalive_set_if_owed(struct stream *stream)
{
    if (stream->connection.owes_keepalive)
        set_keepalive(stream);
}

static void on_sweep(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct worker *worker = CONTAINER_OF(timer, struct worker, keepalives.timer);
    // The list is in the order of accepts, so the new ones are at its end.
    for (struct list *at = worker->connections.previous; at != &worker->connections;
         at = at->previous) {
        struct connection *connection = CONTAINER_OF(at, struct connection, node);
        if (connection->accepted_at < worker->keepalives.swept_at)
            break;
        if (connection->owes_keepalive)
            set_keepalive(stream_of(connection));
    }
    worker->keepalives.swept_at = clock_now();
}

void keepalive_sweep_init(struct keepalive_sweep *sweep)
{
    ev_init(&sweep->timer, on_sweep);
}

void keepalive_arrange(struct stream *stream, nanoseconds now)
{
    struct connection *connection = &stream->connection;
    struct worker *worker = connection->worker;
    struct keepalive_sweep *sweep = &worker->keepalives;
    if (!relay_is_tcp(&stream->relay, SIDE_SERVER))
        return;
    bool is_quick = now - sweep->last_connect < QUICK_SUCCESSION;
    sweep->last_connect = now;
    // A timer that has expired is no longer active, though its sweep may still be to come.
    bool is_sweep_coming = ev_is_active(&sweep->timer) || ev_is_pending(&sweep->timer);
    if (!is_sweep_coming)
        sweep->swept_at = MAX(sweep->swept_at, now - SWEEP_DELAY);
    if (!is_quick || connection->accepted_at < sweep->swept_at) {
        set_keepalive(stream);
        return;
    }
    connection->owes_keepalive = true;
    if (!is_sweep_coming)
        timer_restart(worker->loop, &sweep->timer, SWEEP_DELAY);
}
