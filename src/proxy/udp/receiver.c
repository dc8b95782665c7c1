// A receiver reads its socket while it serves a listener or has sessions. So a bind that a reload
// removes stays open until its last session ends.
//
// A datagram without a session is held while no conf is in force, and under `one-way` while its
// upstream expects a server. Later ones then wait behind it, so that they stay in order.
#include "spliced/proxy/udp/receiver.h"

#include "proxy/udp/arrival.h"
#include "proxy/udp/session.h"
#include "spliced/base/timer.h"
#include "spliced/proxy/listen/listen_socket.h"

#define MAX_HELD_BYTES (8 * MIB) // for each worker
#define MAX_HOLD_TIME (5 * SECOND)
#define RETRY_PERIOD (10 * MILLISECOND)
// New datagrams keep arriving while a closing socket is emptied.
#define MAX_LAST_READS 256

static struct udp_worker *udp_of(const struct receiver *receiver)
{
    return receiver->worker->udp;
}

static void update_watch(struct receiver *receiver)
{
    bool is_needed = receiver->state == RECEIVER_SERVING || receiver->session_count > 0;
    if (is_needed == (receiver->socket.watch != DATAGRAM_STOPPED))
        return;
    if (is_needed) {
        receiver->listen_socket->entry.users++;
        datagram_socket_watch(udp_of(receiver)->io, &receiver->socket);
    } else {
        datagram_socket_stop(udp_of(receiver)->io, &receiver->socket);
        server_sockets_free_spares(udp_of(receiver)); // they may point to its listener's counters
        // From here on, the main thread may free the receiver.
        receiver->listen_socket->entry.users--;
    }
}

// Keeps the receiver alive while code runs that may end its last session.
static void pin(struct receiver *receiver)
{
    receiver->session_count++;
    update_watch(receiver);
}

static void unpin(struct receiver *receiver)
{
    receiver->session_count--;
    update_watch(receiver);
}

void receiver_add_session(struct receiver *receiver, struct session *session)
{
    session->receiver = receiver;
    pin(receiver);
}

void receiver_remove_session(struct session *session)
{
    unpin(session->receiver);
}

// Holding

static void retry_later(struct receiver *receiver)
{
    struct udp_worker *udp = udp_of(receiver);
    if (receiver->state != RECEIVER_SERVING || list_is_linked(&receiver->holding))
        return;
    list_append(&udp->holding, &receiver->holding);
    if (!ev_is_active(&udp->retry_held))
        timer_restart(receiver->worker->loop, &udp->retry_held, RETRY_PERIOD);
}

void receiver_hold(struct receiver *receiver, const struct datagram_path *path,
                   struct bytes datagram)
{
    struct udp_worker *udp = udp_of(receiver);
    size_t size = sizeof(struct held_datagram) + datagram.length;
    bool has_room = udp->held_bytes + size <= MAX_HELD_BYTES;
    struct held_datagram *held = has_room ? malloc(size) : NULL;
    if (!held) {
        datagram_drop(receiver->socket.counts, has_room ? DROP_NO_RESOURCES : DROP_HOLD_LIMIT);
        return;
    }
    *held = (struct held_datagram){.path = *path, .since = clock_now(), .length = datagram.length};
    if (datagram.length)
        memcpy(held->data, datagram.data, datagram.length);
    list_append(&receiver->held, &held->node);
    udp->held_bytes += size;
    retry_later(receiver);
}

static void free_held(struct udp_worker *udp, struct list *datagrams)
{
    list_for_each (struct held_datagram, held, datagrams, node) {
        udp->held_bytes -= sizeof(*held) + held->length;
        free(held);
    }
    list_init(datagrams);
}

// Passes the held datagrams on, in order, until one must wait again.
static void serve_held(struct receiver *receiver, successor_finder *find)
{
    struct list served;
    list_init(&served);
    list_remove(&receiver->holding);
    nanoseconds now = clock_now();
    while (!list_is_empty(&receiver->held)) {
        struct held_datagram *held = CONTAINER_OF(receiver->held.next, struct held_datagram, node);
        struct receiver *successor = find ? find(receiver, &held->path.local) : NULL;
        if (!arrival_dispatch(successor ? successor : receiver, &held->path,
                              (struct bytes){held->data, held->length}, now, false)) {
            if (successor) {
                receiver_hold(successor, &held->path, (struct bytes){held->data, held->length});
            } else if (now - held->since < MAX_HOLD_TIME) {
                retry_later(receiver);
                break;
            } else {
                datagram_drop(receiver->socket.counts, DROP_NO_SERVER);
            }
        }
        list_remove(&held->node);
        list_append(&served, &held->node);
    }
    datagram_flush(udp_of(receiver)->io);
    free_held(udp_of(receiver), &served);
}

static void on_retry(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct udp_worker *udp = CONTAINER_OF(timer, struct udp_worker, retry_held);
    for (size_t left = list_length(&udp->holding); left > 0; left--)
        serve_held(CONTAINER_OF(udp->holding.next, struct receiver, holding), NULL);
}

void receivers_init_worker(struct udp_worker *udp)
{
    list_init(&udp->holding);
    ev_init(&udp->retry_held, on_retry);
}

// Reading

// Returns whether there was anything to read.
static bool read_batch(struct receiver *receiver, successor_finder *find)
{
    struct datagram_batch batch = datagram_receive(udp_of(receiver)->io, &receiver->socket);
    for (struct datagram_run *run = batch.runs; run < batch.runs + batch.count; run++) {
        if (run->path.local.family == AF_UNSPEC)
            run->path.local = receiver->bound;
        run->path.local.port = receiver->bound.port;
        struct receiver *successor = find ? find(receiver, &run->path.local) : NULL;
        struct receiver *taker = successor ? successor : receiver;
        for (struct bytes datagram; datagram_run_next(run, &datagram);)
            if (!arrival_dispatch(taker, &run->path, datagram, batch.now,
                                  !list_is_empty(&taker->held)))
                receiver_hold(taker, &run->path, datagram);
    }
    return batch.count > 0;
}

static void on_readable(UNUSED struct ev_loop *loop, ev_io *io, UNUSED int events)
{
    struct receiver *receiver = CONTAINER_OF(io, struct receiver, socket.io);
    pin(receiver);
    read_batch(receiver, NULL);
    unpin(receiver);
}

// Changing

void receiver_init(struct receiver *receiver, struct listen_socket *listen_socket,
                   struct worker *worker, int fd)
{
    *receiver = (struct receiver){.listen_socket = listen_socket,
                                  .worker = worker,
                                  .bound = endpoint_of(&listen_socket->address)};
    list_init(&receiver->held);
    datagram_socket_init(&receiver->socket, fd, listen_socket->address.any.sa_family, SIDE_CLIENT,
                         on_readable);
    receiver->socket.sets_source = endpoint_is_wildcard(&receiver->bound);
}

void receiver_free(struct receiver *receiver)
{
    // Only a program that never got a conf still holds any.
    list_for_each (struct held_datagram, held, &receiver->held, node)
        free(held);
    if (receiver->listener)
        receiver->listener->entry.users--;
}

void receiver_set_listener(struct receiver *receiver, struct listener *listener)
{
    struct listener_counts *counts = &listener->counts[receiver->worker->index];
    datagram_socket_settle(udp_of(receiver)->io, &receiver->socket);
    // Spares may point to the counters of the listener that it had.
    if (listener != receiver->listener)
        server_sockets_free_spares(udp_of(receiver));
    listener->entry.users++;
    if (receiver->listener)
        receiver->listener->entry.users--;
    receiver->listener = listener;
    receiver->socket.counts = &counts->datagrams;
    receiver->socket.byte_counts = &counts->relay;
}

void receiver_serve(struct receiver *receiver, struct listener_settings *settings)
{
    receiver_set_listener(receiver, settings->listener);
    receiver->settings = settings;
    receiver->state = RECEIVER_SERVING;
    datagram_socket_coalesce(&receiver->socket, settings->datagrams.coalesce);
    update_watch(receiver);
    datagram_socket_watch(udp_of(receiver)->io, &receiver->socket);
    if (!list_is_empty(&receiver->held))
        serve_held(receiver, NULL);
}

static void move_sessions(struct receiver *receiver, successor_finder *find)
{
    list_for_each (struct connection, connection, &receiver->worker->connections, node) {
        struct session *session = connection->ops->is_udp ? session_of(connection) : NULL;
        struct receiver *successor =
            session && session->receiver == receiver ? find(receiver, &session->path.local) : NULL;
        if (successor) {
            receiver_remove_session(session);
            receiver_add_session(successor, session);
        }
    }
}

void receiver_retire(struct receiver *receiver, successor_finder *find)
{
    // It belongs to a reload that failed.
    if (!receiver->listener)
        return;
    bool has_sessions = receiver->session_count > 0;
    pin(receiver);
    if (find && has_sessions)
        move_sessions(receiver, find);
    if (receiver->state == RECEIVER_WAITING)
        receiver->state = RECEIVER_RETIRED;
    serve_held(receiver, find);
    for (int i = 0; i < MAX_LAST_READS && read_batch(receiver, find); i++)
        continue;
    receiver->state = RECEIVER_RETIRED;
    receiver->settings = NULL;
    serve_held(receiver, find);
    unpin(receiver);
}
