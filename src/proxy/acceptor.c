#include "spliced/proxy/acceptor.h"

#include <errno.h>

#include "spliced/base/socket.h"
#include "spliced/base/timer.h"
#include "spliced/proxy/crowd.h"
#include "spliced/proxy/port.h"
#include "spliced/proxy/proxy.h"

#define BATCH 32
#define LAST_BATCH 65536
// A place may come free on another worker, which does not tell us.
#define RESUME_PERIOD (50 * MILLISECOND)

static void resume(struct worker *worker)
{
    ev_timer_stop(worker->loop, &worker->resume_accepting);
    list_for_each (struct acceptor, acceptor, &worker->paused_acceptors, paused) {
        list_remove(&acceptor->paused);
        ev_io_start(worker->loop, &acceptor->readable);
    }
}

static void on_resume(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    resume(CONTAINER_OF(timer, struct worker, resume_accepting));
}

static void pause_accepting(struct acceptor *acceptor)
{
    struct worker *worker = acceptor->worker;
    ev_io_stop(worker->loop, &acceptor->readable);
    if (!list_is_linked(&acceptor->paused))
        list_append(&worker->paused_acceptors, &acceptor->paused);
    if (!ev_is_active(&worker->resume_accepting))
        timer_restart(worker->loop, &worker->resume_accepting, RESUME_PERIOD);
}

static void release_place(struct proxy *proxy)
{
    if (--proxy->connections == 0 && proxy->is_draining)
        mailbox_post(&proxy->mailbox, &proxy->drained);
}

void acceptors_free_place(struct worker *worker)
{
    release_place(worker->proxy);
    if (!list_is_empty(&worker->paused_acceptors))
        resume(worker);
}

static bool reserve_place(struct proxy *proxy)
{
    unsigned count = proxy->connections;
    do {
        if (count >= proxy->max_connections)
            return false;
    } while (!atomic_compare_exchange_weak(&proxy->connections, &count, count + 1));
    return true;
}

// Returns 0, or why no client was taken: -EBUSY at the connection limit. A slow handshake may have
// to make way only if a client is known to be waiting.
static int accept_one(struct acceptor *acceptor, bool may_crowd_out)
{
    struct proxy *proxy = acceptor->worker->proxy;
    if (!reserve_place(proxy)) {
        if (!may_crowd_out || !crowd_make_room(proxy, NULL))
            return -EBUSY;
        proxy->connections++;
    }
    struct address address = {.length = sizeof(address.local)};
    int fd =
        accept4(acceptor->readable.fd, &address.any, &address.length, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        int error = errno;
        release_place(proxy);
        return -error;
    }
    if (acceptor->port->is_inherited && port_is_tcp(acceptor->port)) {
        // The client may have connected before we ran, too early to inherit any option.
        socket_prepare_relay(fd);
        socket_set_keepalive(fd, acceptor->service->relay.keepalive);
    }
    struct endpoint client = endpoint_of(&address);
    struct endpoint local = endpoint_of(&acceptor->port->address);
    connection_open(acceptor->worker, acceptor->service, fd, &client,
                    endpoint_is_wildcard(&local) ? NULL : &local);
    return 0;
}

static void on_readable(struct ev_loop *loop, ev_io *readable, int events)
{
    struct acceptor *acceptor = CONTAINER_OF(readable, struct acceptor, readable);
    struct proxy *proxy = acceptor->worker->proxy;
    // An accept that finds nobody is not cheap. Batch only if the last turn left clients waiting.
    unsigned batch = ev_iteration(loop) == acceptor->last_turn + 1 ? BATCH : 1;
    acceptor->last_turn = ev_iteration(loop);
    unsigned accepted = 0;
    int result = 0;
    while (accepted < batch && (result = accept_one(acceptor, accepted == 0)) == 0)
        accepted++;
    if (events & EV_ERROR)
        result = -ENOMEM;
    else if (accepted > 0 || result == -EAGAIN || result == -ECONNABORTED || result == -EINTR)
        return;
    pause_accepting(acceptor);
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
                    service_name(acceptor->service), error_text(result));
}

void acceptor_init(struct acceptor *acceptor, struct port *port, struct worker *worker, int fd)
{
    *acceptor = (struct acceptor){.port = port, .worker = worker};
    ev_io_init(&acceptor->readable, on_readable, fd, EV_READ);
}

void acceptor_serve(struct acceptor *acceptor, struct service *service)
{
    acceptor->service = service;
    list_remove(&acceptor->paused);
    ev_io_start(acceptor->worker->loop, &acceptor->readable);
}

void acceptor_stop(struct acceptor *acceptor)
{
    // An inherited socket outlives us, and keeps its queue for our successor.
    bool takes_last = acceptor->service && !acceptor->port->is_inherited;
    for (unsigned i = 0; takes_last && i < LAST_BATCH; i++)
        if (accept_one(acceptor, false) < 0)
            break;
    acceptor->service = NULL;
    list_remove(&acceptor->paused);
    ev_io_stop(acceptor->worker->loop, &acceptor->readable);
}

void acceptors_init_worker(struct worker *worker)
{
    list_init(&worker->paused_acceptors);
    ev_init(&worker->resume_accepting, on_resume);
}
