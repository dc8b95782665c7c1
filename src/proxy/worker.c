#include "spliced/proxy/worker.h"

#include <stdio.h>

#include "spliced/base/thread.h"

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

static void on_pause(struct message *message)
{
    ev_break(CONTAINER_OF(message, struct worker, pause)->loop, EVBREAK_ALL);
}

void worker_ask_to_pause(struct worker *worker)
{
    worker->pause.deliver = on_pause;
    if (worker->is_running)
        mailbox_post(&worker->mailbox, &worker->pause);
}

void worker_wait_for_pause(struct worker *worker)
{
    if (worker->is_running)
        pthread_join(worker->thread, NULL);
    worker->is_running = false;
}

void worker_wake_acceptors(struct worker *worker)
{
    nanoseconds answered = 0;
    atomic_compare_exchange_strong(&worker->accepting.woken_at, &answered, clock_now());
    ev_async_send(worker->loop, &worker->accepting.wake);
}
