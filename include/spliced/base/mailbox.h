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

// Embedded in the object that it concerns, so posting never allocates.
struct message {
    struct list node;
    void (*deliver)(struct message *message);
};

void mailbox_init(struct mailbox *mailbox, struct ev_loop *loop);

// Call from any thread. Does nothing if the message is already waiting.
void mailbox_post(struct mailbox *mailbox, struct message *message);

// Returns whether the message was waiting; if so, it will not be delivered. Only the loop's own
// thread can be sure that its delivery is not under way.
bool mailbox_cancel(struct mailbox *mailbox, struct message *message);

// Delivers the waiting messages of a loop that is not running. Returns whether there were any.
bool mailbox_deliver(struct mailbox *mailbox);

// Call from another thread. Runs the function on the loop's thread, and waits for it.
void mailbox_call(struct mailbox *mailbox, void (*function)(void *), void *argument);
