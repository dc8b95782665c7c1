#include "spliced/proxy/worker.h"

#include <errno.h>
#include <stdio.h>

#include "spliced/base/thread.h"
#include "spliced/proxy/acceptor.h"
#include "spliced/proxy/connection.h"
#include "spliced/proxy/proxy.h"

int worker_open(struct proxy *proxy, unsigned index, struct worker **worker)
{
    struct worker *made = calloc(1, sizeof(*made));
    if (!made)
        return -ENOMEM;
    made->loop = ev_loop_new(EVBACKEND_EPOLL | EVFLAG_NOENV | EVFLAG_NOSIGMASK);
    if (!made->loop) {
        free(made);
        return -EMFILE;
    }
    made->proxy = proxy;
    made->index = index;
    mailbox_init(&made->mailbox, made->loop);
    list_init(&made->connections);
    keepalive_sweep_init(&made->keepalives);
    spare_sockets_init(&made->spares, made->loop);
    acceptors_init_worker(made);
    shadow_lane_init(&made->shadows);
    int result =
        relay_context_init(&made->relay, &made->mailbox, &proxy->budget, connection_on_relay_end);
    if (result < 0)
        worker_close(made);
    else
        *worker = made;
    return result;
}

static void *run(void *argument)
{
    struct worker *worker = argument;
    ev_run(worker->loop, 0);
    return NULL;
}

int worker_start(struct worker *worker)
{
    char name[24];
    snprintf(name, sizeof(name), "worker-%u", worker->index);
    int result = thread_start(&worker->thread, name, run, worker);
    worker->is_running = result == 0;
    return result;
}

static void leave_loop(void *argument)
{
    struct worker *worker = argument;
    list_for_each (struct connection, connection, &worker->connections, node)
        connection_close(connection, CLOSE_SHUTDOWN);
    shadow_lane_stop(&worker->shadows);
    ev_break(worker->loop, EVBREAK_ALL);
}

void worker_stop(struct worker *worker)
{
    if (!worker->is_running)
        return;
    mailbox_call(&worker->mailbox, leave_loop, worker);
    pthread_join(worker->thread, NULL);
    worker->is_running = false;
}

void worker_close(struct worker *worker)
{
    spare_sockets_clear(&worker->spares);
    relay_context_free(&worker->relay);
    mirror_feeder_close(worker->feeder);
    ev_loop_destroy(worker->loop);
    free(worker);
}
