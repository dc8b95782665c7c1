#include "spliced/proxy/listen/acceptor.h"

#include <errno.h>

#include "spliced/base/socket.h"
#include "spliced/base/timer.h"
#include "spliced/proxy/connection/stream.h"
#include "spliced/proxy/limits/pending_handshakes.h"
#include "spliced/proxy/listen/listen_socket.h"
#include "spliced/proxy/proxy.h"
#include "spliced/tls/session.h"

#define BATCH 32
#define LAST_BATCH 65536
// Room also comes unannounced: a handshake grows old enough to evict, or a descriptor is closed.
#define RETRY_PERIOD (50 * MILLISECOND)
// The kernel's default, which backs the window that a handshake offers.
#define FIRST_RECEIVE_BUFFER (128 * KIB)

static void watch(struct acceptor *acceptor)
{
    list_remove(&acceptor->node);
    ev_io_start(acceptor->worker->loop, &acceptor->readable);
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
        accept_balance_set_waiting(worker, true);
    if (!ev_is_active(&worker->accepting.retry))
        timer_restart(worker->loop, &worker->accepting.retry, RETRY_PERIOD);
}

static void release_slot(struct proxy *proxy)
{
    if (--proxy->connections == 0 && proxy->is_draining)
        mailbox_post(&proxy->mailbox, &proxy->drained);
}

void acceptors_release_slot(struct worker *worker)
{
    release_slot(worker->proxy);
    accept_balance_wake_waiter(worker->proxy);
}

static bool is_at_limit(const struct proxy *proxy)
{
    return proxy->connections >= proxy->max_connections;
}

static bool reserve_slot(struct proxy *proxy)
{
    unsigned count = proxy->connections;
    do {
        if (count >= proxy->max_connections)
            return false;
    } while (!atomic_compare_exchange_weak(&proxy->connections, &count, count + 1));
    return true;
}

struct new_client {
    int listening_fd, fd;
    struct address address;
};

static int take_client(void *argument)
{
    struct new_client *new_client = argument;
    struct address *address = &new_client->address;
    address->length = sizeof(address->local);
    new_client->fd = accept4(new_client->listening_fd, &address->any, &address->length,
                             SOCK_NONBLOCK | SOCK_CLOEXEC);
    return new_client->fd < 0 ? -errno : 0;
}

// A client inherits the limit only from a TCP socket of ours, and only if it came after the conf.
// A buffer below the window already offered would drop segments, and the stream would crawl.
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

// Returns 0, or why no client was taken: -EBUSY at the connection limit. An evicted handshake
// closes only later, so a caller allows one eviction in a turn.
static int accept_one(struct acceptor *acceptor, bool may_evict)
{
    struct proxy *proxy = acceptor->worker->proxy;
    struct new_client new_client = {.listening_fd = acceptor->readable.fd};
    int result = -EBUSY;
    if (reserve_slot(proxy)) {
        result = take_client(&new_client);
        if (result < 0)
            release_slot(proxy);
    } else if (may_evict) {
        result = evict_oldest_handshake(proxy, take_client, &new_client);
    }
    if (result < 0)
        return result;
    int fd = new_client.fd;
    if (acceptor->listen_socket->is_inherited && listen_socket_is_tcp(acceptor->listen_socket)) {
        // The client may have connected before we ran, too early to inherit any option.
        socket_prepare_relay(fd);
        socket_set_keepalive(fd, acceptor->settings->relay.keepalive);
    }
    if (acceptor->settings->relay.socket_buffer)
        limit_buffers(acceptor->listen_socket, fd, acceptor->settings->relay.socket_buffer);
    struct endpoint client = endpoint_of(&new_client.address);
    struct endpoint local = endpoint_of(&acceptor->listen_socket->address);
    stream_open(acceptor->worker, acceptor->settings, fd, &client,
                endpoint_is_wildcard(&local) ? NULL : &local);
    return 0;
}

// All workers hear of a client on a shared socket, and the one that is awake would get them all.
static bool yield_if_ahead(struct acceptor *acceptor)
{
    struct worker *worker = acceptor->worker;
    if (!listen_socket_is_shared(acceptor->listen_socket) || is_at_limit(worker->proxy) ||
        !accept_balance_wake_lighter(acceptor))
        return false;
    set_aside(acceptor, &worker->accepting.yielding);
    if (!ev_is_active(&worker->accepting.end_yield))
        timer_restart(worker->loop, &worker->accepting.end_yield, ACCEPT_TIMEOUT);
    return true;
}

static void on_readable(struct ev_loop *loop, ev_io *readable, int events)
{
    struct acceptor *acceptor = CONTAINER_OF(readable, struct acceptor, readable);
    struct proxy *proxy = acceptor->worker->proxy;
    // An accept that finds nobody is not cheap. Batch only if the last turn left clients waiting.
    unsigned batch = ev_iteration(loop) == acceptor->last_turn + 1 ? BATCH : 1;
    // While handshakes queue up, newcomers are better off in the kernel, where they hold no place.
    if (acceptor->settings->conf->certificate_count && tls_clients_are_waiting())
        batch = 1;
    acceptor->last_turn = ev_iteration(loop);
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

// Paused acceptors take one client each in turn. If they raced for the room, one would always win.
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
            watch(acceptor);
            continue;
        }
        accepted++;
        set_aside(acceptor, paused);
        accept_balance_set_waiting(worker, false);
    }
    list_for_each (struct acceptor, acceptor, paused, node)
        watch(acceptor);
    accept_balance_set_waiting(worker, false);
    if (!is_at_limit(worker->proxy))
        accept_balance_wake_waiter(worker->proxy);
}

static void resume_yielding(struct worker *worker)
{
    ev_timer_stop(worker->loop, &worker->accepting.end_yield);
    list_for_each (struct acceptor, acceptor, &worker->accepting.yielding, node)
        watch(acceptor);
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
    watch(acceptor);
}

void acceptor_stop(struct acceptor *acceptor)
{
    // An inherited socket outlives us, and keeps its queue for our successor.
    bool takes_last = acceptor->settings && !acceptor->listen_socket->is_inherited;
    for (unsigned i = 0; takes_last && i < LAST_BATCH; i++)
        if (accept_one(acceptor, false) < 0)
            break;
    acceptor->settings = NULL;
    list_remove(&acceptor->node);
    ev_io_stop(acceptor->worker->loop, &acceptor->readable);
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
