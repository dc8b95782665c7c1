#include "spliced/base/mailbox.h"

#include <semaphore.h>

#include "spliced/base/loop.h"

struct call {
    struct message message;
    void (*function)(void *);
    void *argument;
    sem_t done;
};

bool mailbox_deliver(struct mailbox *mailbox)
{
    // One at a time, because a delivery may cancel a later message.
    for (bool had_any = false;; had_any = true) {
        struct message *message = NULL;
        pthread_mutex_lock(&mailbox->lock);
        if (!list_is_empty(&mailbox->messages)) {
            message = CONTAINER_OF(mailbox->messages.next, struct message, node);
            list_remove(&message->node);
        }
        pthread_mutex_unlock(&mailbox->lock);
        if (!message)
            return had_any;
        message->deliver(message);
    }
}

static void on_wake(UNUSED struct ev_loop *loop, ev_async *wake, UNUSED int events)
{
    mailbox_deliver(CONTAINER_OF(wake, struct mailbox, wake));
}

void mailbox_init(struct mailbox *mailbox, struct ev_loop *loop)
{
    *mailbox = (struct mailbox){.loop = loop, .lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&mailbox->messages);
    ev_async_init(&mailbox->wake, on_wake);
    ev_async_start(loop, &mailbox->wake);
    loop_report_errors_at_once(loop);
}

void mailbox_post(struct mailbox *mailbox, struct message *message)
{
    pthread_mutex_lock(&mailbox->lock);
    if (!list_is_linked(&message->node))
        list_append(&mailbox->messages, &message->node);
    pthread_mutex_unlock(&mailbox->lock);
    ev_async_send(mailbox->loop, &mailbox->wake);
}

bool mailbox_cancel(struct mailbox *mailbox, struct message *message)
{
    pthread_mutex_lock(&mailbox->lock);
    bool was_waiting = list_is_linked(&message->node);
    list_remove(&message->node);
    pthread_mutex_unlock(&mailbox->lock);
    return was_waiting;
}

static void run_call(struct message *message)
{
    struct call *call = CONTAINER_OF(message, struct call, message);
    call->function(call->argument);
    sem_post(&call->done);
}

void mailbox_call(struct mailbox *mailbox, void (*function)(void *), void *argument)
{
    struct call call = {.message.deliver = run_call, .function = function, .argument = argument};
    sem_init(&call.done, 0, 0);
    mailbox_post(mailbox, &call.message);
    while (sem_wait(&call.done) < 0)
        continue;
    sem_destroy(&call.done);
}
