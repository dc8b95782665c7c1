// Runs functions on the thread of an event loop, in the order in which they were posted.
#pragma once

#include <ev.h>
#include <pthread.h>

#include "spliced/base/list.h"

struct mailbox {
    struct ev_loop *loop;
    ev_async wake;
    pthread_mutex_t lock;
    struct list messages;
};

// Lives inside whatever it is about, so posting never allocates.
struct message {
    struct list node;
    void (*deliver)(struct message *message);
};

void mailbox_init(struct mailbox *mailbox, struct ev_loop *loop);

// From any thread. Does nothing if the message is waiting still.
void mailbox_post(struct mailbox *mailbox, struct message *message);

// From the loop's thread: the message will not be delivered.
void mailbox_cancel(struct mailbox *mailbox, struct message *message);

// For a loop that does not run: delivers what waits. Returns whether there was anything.
bool mailbox_deliver(struct mailbox *mailbox);

// From another thread: runs the function on the loop and waits for it.
void mailbox_call(struct mailbox *mailbox, void (*function)(void *), void *argument);
