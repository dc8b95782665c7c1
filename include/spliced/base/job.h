// Work that may block, done on a thread of its own on behalf of an event loop.
#pragma once

#include "spliced/base/clock.h"
#include "spliced/base/mailbox.h"

// Starts zeroed, and runs one piece of work at a time.
struct job {
    struct message finished;
    struct mailbox *mailbox;
    pthread_t thread;
    bool is_running;
    void (*work)(struct job *job);
    void (*on_done)(struct job *job);
};

// `on_done` runs on the mailbox's loop. Returns 0 or a negative errno.
int job_start(struct job *job, struct mailbox *mailbox, void (*work)(struct job *),
              void (*on_done)(struct job *));

// Waits for the work to end, and skips `on_done`. Returns 0, or -ETIMEDOUT if the work still runs.
int job_abandon(struct job *job, nanoseconds timeout);
