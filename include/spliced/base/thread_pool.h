// Threads for short pieces of work that may wait for a disk. There is one pool for the process.
// Its threads start when they are needed and end when they have been idle for a while.
// Tasks with one key get only a share of them, so that one slow file does not hold up the others.
#pragma once

#include "spliced/base/clock.h"
#include "spliced/base/mailbox.h"

struct task {
    struct message done; // posted to `mailbox` when the work is done
    struct mailbox *mailbox;
    uint64_t key;
    void (*work)(struct task *task);
    void (*discard)(struct task *task); // frees an abandoned task
    bool is_abandoned;                  // set it before task_submit if nobody waits for the result

    // Private to the pool.
    struct list node;
    struct task_group *group;
    enum task_state {
        TASK_IDLE,
        TASK_WAITING, // for its group's share
        TASK_READY,   // for a thread
        TASK_RUNNING,
    } state;
};

// Returns 0, or a negative errno if there is no thread to do it.
int task_submit(struct task *task);

// Call from the mailbox's thread. Returns 0, and then `done` is not delivered. If the work is
// running, does nothing and returns -EBUSY.
int task_withdraw(struct task *task);

// Call from the mailbox's thread. `done` is not delivered, and `discard` runs now or after the
// work.
void task_abandon(struct task *task);

// Waits until all work is done and every thread has ended. Returns 0 or -ETIMEDOUT.
int thread_pool_join(nanoseconds deadline);
