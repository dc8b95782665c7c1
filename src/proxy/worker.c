#include "spliced/proxy/worker.h"

#include <errno.h>
#include <stdio.h>

#include "spliced/base/loop.h"
#include "spliced/base/thread.h"
#include "spliced/proxy/connection/stream.h"
#include "spliced/proxy/listen/acceptor.h"
#include "spliced/proxy/proxy.h"

static void on_pause(struct message *message)
{
    ev_break(CONTAINER_OF(message, struct worker, pause)->loop, EVBREAK_ALL);
}

int worker_init(struct worker *worker, struct proxy *proxy, unsigned index)
{
    *worker = (struct worker){
        .proxy = proxy,
        .index = index,
        .loop = loop_new(),
        .pause.deliver = on_pause,
    };
    if (!worker->loop)
        return -EMFILE;
    mailbox_init(&worker->mailbox, worker->loop);
    list_init(&worker->connections);
    keepalive_sweep_init(&worker->keepalives);
    acceptors_init_worker(worker);
    worker_shadows_init(&worker->shadows);
    return relay_context_init(&worker->relay, &worker->mailbox, &proxy->budget,
                              &stream_relay_callbacks);
}

int worker_open(struct proxy *proxy, unsigned index, struct worker **worker)
{
    struct worker *made = malloc(sizeof(*made));
    if (!made)
        return -ENOMEM;
    int result = worker_init(made, proxy, index);
    if (result == 0)
        *worker = made;
    else if (made->loop)
        worker_close(made);
    else
        free(made);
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
    int result = thread_start_retrying(&worker->thread, name, run, worker);
    worker->is_running = result == 0;
    return result;
}

struct call {
    struct worker *worker;
    void (*function)(struct worker *, void *);
    void *argument;
};

static void run_call(void *argument)
{
    struct call *call = argument;
    call->function(call->worker, call->argument);
}

void worker_call(struct worker *worker, void (*function)(struct worker *, void *), void *argument)
{
    if (worker->is_running)
        mailbox_call(&worker->mailbox, run_call, &(struct call){worker, function, argument});
    else
        function(worker, argument);
}

void worker_ask_to_pause(struct worker *worker)
{
    if (worker->is_running)
        mailbox_post(&worker->mailbox, &worker->pause);
}

void worker_wait_for_pause(struct worker *worker)
{
    if (worker->is_running)
        pthread_join(worker->thread, NULL);
    worker->is_running = false;
}

void worker_stop(struct worker *worker)
{
    worker_ask_to_pause(worker);
    worker_wait_for_pause(worker);
    list_for_each (struct connection, connection, &worker->connections, node)
        connection_close(connection, CLOSE_SHUTDOWN);
    worker_shadows_stop(&worker->shadows, SHADOW_SHUTDOWN);
}

void worker_close(struct worker *worker)
{
    relay_context_free(&worker->relay);
    mirror_feeder_close(worker->feeder);
    ev_loop_destroy(worker->loop);
    free(worker);
}
