// How clients are accepted. Each worker has one acceptor for each listen socket. The acceptor
// reserves a slot under the connection limit, accepts a client and passes it to stream_open. A
// client that cannot be accepted yet stays in the kernel's backlog, so it is never tied to a busy
// worker. An acceptor that serves a listener is in one of three states:
//
//   watching   It accepts when its socket is readable.
//   paused     There was no slot, or accept failed. It tries again when a closing connection wakes
//              its worker, or after RETRY_PERIOD.
//   yielding   All workers share its socket, and the worker that is awake would get every client.
//              So a worker with clearly more connections wakes another, and stops watching until it
//              is woken itself or WAKE_TIMEOUT passes.
#include "spliced/proxy/listen/acceptor.h"

#include <errno.h>

#include "proxy/limits/slots.h"
#include "spliced/base/loop.h"
#include "spliced/base/socket.h"
#include "spliced/base/timer.h"
#include "spliced/proxy/connection/stream.h"
#include "spliced/proxy/limits/pending_handshakes.h"
#include "spliced/proxy/listen/listen_socket.h"
#include "spliced/tls/session.h"

#define BATCH 32
// New clients keep arriving while the queue of a closing socket is emptied.
#define MAX_LAST_CLIENTS 65536
// No event tells that a handshake has grown old enough to evict, or that a descriptor is free.
#define RETRY_PERIOD (50 * MILLISECOND)
// How long a worker that has been woken may take before the others go on without it.
#define WAKE_TIMEOUT (5 * MILLISECOND)
// A worker may lead another by LEAD connections, plus one in LEAD_SHARE. With a smaller margin, the
// workers would spend their time waking each other.
#define LEAD 4
#define LEAD_SHARE 16
// The kernel's default receive buffer, which backs the window that the TCP handshake offers.
#define FIRST_RECEIVE_BUFFER (128 * KIB)

static void start_watching(struct acceptor *acceptor)
{
    list_remove(&acceptor->node);
    io_watch(acceptor->worker->loop, &acceptor->readable, EV_READ);
}

static void set_aside(struct acceptor *acceptor, struct list *list)
{
    ev_io_stop(acceptor->worker->loop, &acceptor->readable);
    list_remove(&acceptor->node);
    list_append(list, &acceptor->node);
}

static void retry_later(struct worker *worker, int error)
{
    if (error == -EBUSY)
        slot_set_waiting(worker, true);
    if (!ev_is_active(&worker->accepting.retry))
        timer_restart(worker->loop, &worker->accepting.retry, RETRY_PERIOD);
}

static bool is_at_limit(const struct proxy *proxy)
{
    return proxy->connections >= proxy->max_connections;
}

struct new_client {
    int listening_fd, fd;
    struct address address;
};

static int accept_socket(void *argument)
{
    struct new_client *new_client = argument;
    struct address *address = &new_client->address;
    address->length = sizeof(address->local);
    new_client->fd = accept4(new_client->listening_fd, &address->any, &address->length,
                             SOCK_NONBLOCK | SOCK_CLOEXEC);
    return new_client->fd < 0 ? -errno : 0;
}

// A client inherits `socket-buffer` only from a TCP socket that spliced opened, and only if it
// connected after the conf took effect, so set the limit again. Keep the receive buffer as large as
// the window already offered: a smaller one would drop segments, and slow the stream badly.
static void limit_buffers(const struct listen_socket *listen_socket, int fd, uint64_t size)
{
    int offered = 0;
    if (listen_socket_is_tcp(listen_socket) && size < FIRST_RECEIVE_BUFFER)
        getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &offered, &(socklen_t){sizeof(offered)});
    uint64_t kept = MIN((uint64_t)offered, FIRST_RECEIVE_BUFFER);
    socket_limit_buffers(fd, MAX(size, kept));
    if (kept > size)
        socket_set(fd, SOL_SOCKET, SO_SNDBUF, (int)(size / 2));
}

// Takes a slot and a client. Returns 0 or a negative errno, which is -EBUSY at the connection
// limit. An evicted handshake closes only later, so callers allow one eviction for each batch.
static int take_client(struct acceptor *acceptor, bool may_evict, struct new_client *new_client)
{
    struct proxy *proxy = acceptor->worker->proxy;
    *new_client = (struct new_client){.listening_fd = acceptor->readable.fd};
    if (slot_reserve(proxy) < 0)
        return may_evict ? evict_oldest_handshake(proxy, accept_socket, new_client) : -EBUSY;
    int result = accept_socket(new_client);
    if (result < 0)
        slot_cancel(proxy);
    return result;
}

static void open_connection(struct acceptor *acceptor, struct listener_settings *settings,
                            const struct new_client *new_client, const struct endpoint *local)
{
    const struct listen_socket *listen_socket = acceptor->listen_socket;
    int fd = new_client->fd;
    if (listen_socket->is_inherited && listen_socket_is_tcp(listen_socket)) {
        // The client may have connected before spliced ran, too early to inherit any option.
        socket_prepare_relay(fd);
        socket_set_keepalive(fd, settings->relay.keepalive);
    }
    if (settings->relay.socket_buffer)
        limit_buffers(listen_socket, fd, settings->relay.socket_buffer);
    struct endpoint client = endpoint_of(&new_client->address);
    stream_open(acceptor->worker, settings, fd, &client,
                endpoint_is_wildcard(local) ? NULL : local);
}

static int accept_one(struct acceptor *acceptor, bool may_evict)
{
    struct new_client new_client;
    int result = take_client(acceptor, may_evict, &new_client);
    if (result < 0)
        return result;
    struct endpoint local = endpoint_of(&acceptor->listen_socket->address);
    open_connection(acceptor, acceptor->settings, &new_client, &local);
    return 0;
}

static bool is_answering(const struct accept_state *state)
{
    nanoseconds woken_at = state->woken_at;
    return woken_at == 0 || clock_now() - woken_at < WAKE_TIMEOUT;
}

// Wakes a worker that serves the same socket and has clearly fewer connections. Returns whether
// there is one.
static bool wake_lighter_worker(const struct acceptor *acceptor)
{
    unsigned own = acceptor->worker->accepting.connections;
    unsigned fewest = own;
    struct worker *lightest = NULL;
    for (unsigned i = 0; own >= LEAD && i < acceptor->worker->proxy->worker_count; i++) {
        const struct acceptor *other = &acceptor->listen_socket->acceptors[i];
        unsigned count = other->worker->accepting.connections;
        if (count < fewest && other->settings && is_answering(&other->worker->accepting)) {
            fewest = count;
            lightest = other->worker;
        }
    }
    if (!lightest || own - fewest < LEAD + fewest / LEAD_SHARE)
        return false;
    worker_wake_acceptors(lightest);
    return true;
}

static bool yield_if_ahead(struct acceptor *acceptor)
{
    struct worker *worker = acceptor->worker;
    if (!acceptor->listen_socket->is_shared || is_at_limit(worker->proxy) ||
        !wake_lighter_worker(acceptor))
        return false;
    set_aside(acceptor, &worker->accepting.yielding);
    if (!ev_is_active(&worker->accepting.end_yield))
        timer_restart(worker->loop, &worker->accepting.end_yield, WAKE_TIMEOUT);
    return true;
}

static void on_readable(struct ev_loop *loop, ev_io *readable, int events)
{
    struct acceptor *acceptor = CONTAINER_OF(readable, struct acceptor, readable);
    struct proxy *proxy = acceptor->worker->proxy;
    // An accept on an empty queue is costly, so batch only if the last iteration had a client too.
    unsigned batch = ev_iteration(loop) == acceptor->last_iteration + 1 ? BATCH : 1;
    // While TLS handshakes queue up, leave new clients in the backlog, where they hold no slot.
    if (acceptor->settings->conf->certificate_count && tls_clients_are_waiting())
        batch = 1;
    acceptor->last_iteration = ev_iteration(loop);
    unsigned accepted = 0;
    int result = 0;
    while (accepted < batch && !yield_if_ahead(acceptor) &&
           (result = accept_one(acceptor, accepted == 0)) == 0)
        accepted++;
    if (events & EV_ERROR)
        result = -ENOMEM;
    else if (accepted > 0 || result == 0 || result == -EAGAIN || result == -ECONNABORTED ||
             result == -EINTR)
        return;
    set_aside(acceptor, &acceptor->worker->accepting.paused);
    retry_later(acceptor->worker, result);
    counter_add(&acceptor->worker->accept_pauses, 1);
    if (result == -EBUSY)
        log_limited(&proxy->limit_log, LOG_LEVEL_WARN,
                    "at the connection limit of %u: new clients wait; raise max-connections or "
                    "the descriptor limit",
                    proxy->max_connections);
    else
        log_limited(&proxy->limit_log, LOG_LEVEL_WARN,
                    "listen %s: cannot accept, though below the connection limit: %s; new clients "
                    "wait",
                    listener_settings_name(acceptor->settings), error_text(result));
}

// Paused acceptors take one client each, round robin. In a race, the same one would always win.
static void resume_paused(struct worker *worker)
{
    struct list *paused = &worker->accepting.paused;
    for (unsigned accepted = 0; !list_is_empty(paused) && accepted < BATCH;) {
        struct acceptor *acceptor = CONTAINER_OF(paused->next, struct acceptor, node);
        int result = accept_one(acceptor, accepted == 0);
        if (result == -EBUSY) {
            retry_later(worker, result);
            return;
        }
        if (result < 0) {
            start_watching(acceptor);
            continue;
        }
        accepted++;
        set_aside(acceptor, paused);
        slot_set_waiting(worker, false);
    }
    list_for_each (struct acceptor, acceptor, paused, node)
        start_watching(acceptor);
    slot_set_waiting(worker, false);
    if (!is_at_limit(worker->proxy))
        slot_wake_waiter(worker->proxy);
}

static void resume_yielding(struct worker *worker)
{
    ev_timer_stop(worker->loop, &worker->accepting.end_yield);
    list_for_each (struct acceptor, acceptor, &worker->accepting.yielding, node)
        start_watching(acceptor);
}

static void on_retry(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    resume_paused(CONTAINER_OF(timer, struct worker, accepting.retry));
}

static void on_end_yield(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    resume_yielding(CONTAINER_OF(timer, struct worker, accepting.end_yield));
}

static void on_wake(UNUSED struct ev_loop *loop, ev_async *wake, UNUSED int events)
{
    struct worker *worker = CONTAINER_OF(wake, struct worker, accepting.wake);
    worker->accepting.woken_at = 0;
    resume_yielding(worker);
    resume_paused(worker);
}

void acceptor_init(struct acceptor *acceptor, struct listen_socket *listen_socket,
                   struct worker *worker, int fd)
{
    *acceptor = (struct acceptor){.listen_socket = listen_socket, .worker = worker};
    ev_io_init(&acceptor->readable, on_readable, fd, EV_READ);
}

void acceptor_serve(struct acceptor *acceptor, struct listener_settings *settings)
{
    acceptor->settings = settings;
    start_watching(acceptor);
}

void acceptor_stop(struct acceptor *acceptor)
{
    // An inherited socket stays open, and keeps its queue for the next process.
    bool empties_queue = acceptor->settings && !acceptor->listen_socket->is_inherited;
    for (unsigned i = 0; empties_queue && i < MAX_LAST_CLIENTS; i++)
        if (accept_one(acceptor, false) < 0)
            break;
    acceptor->settings = NULL;
    list_remove(&acceptor->node);
    ev_io_stop(acceptor->worker->loop, &acceptor->readable);
}

void acceptor_empty_queue(struct acceptor *acceptor, settings_finder *find, void *argument)
{
    for (unsigned i = 0; i < MAX_LAST_CLIENTS; i++) {
        struct new_client new_client;
        int result = take_client(acceptor, false, &new_client);
        if (result == -ECONNABORTED)
            continue;
        if (result < 0)
            return;
        struct endpoint local = socket_local_endpoint(new_client.fd);
        struct listener_settings *settings = find(acceptor->listen_socket, &local, argument);
        if (settings) {
            // The client has inherited the keepalive of the earlier conf.
            socket_set_keepalive(new_client.fd, settings->relay.keepalive);
            open_connection(acceptor, settings, &new_client, &local);
        } else {
            socket_reset_on_close(new_client.fd, true);
            close(new_client.fd);
            slot_release(acceptor->worker->proxy);
        }
    }
}

void acceptors_init_worker(struct worker *worker)
{
    struct accept_state *state = &worker->accepting;
    list_init(&state->paused);
    list_init(&state->yielding);
    ev_init(&state->retry, on_retry);
    ev_init(&state->end_yield, on_end_yield);
    ev_async_init(&state->wake, on_wake);
    ev_async_start(worker->loop, &state->wake);
}
