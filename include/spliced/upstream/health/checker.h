// Bounds the checks that run at one time, and shares that budget among the upstreams. Belongs to
// the main thread.
//
// Each upstream has a few slots reserved, so that checks which hang in another cannot delay its
// own. Beyond those it borrows from the common rest, in turn with the others.
#pragma once

#include <ev.h>

#include "spliced/base/list.h"
#include "spliced/conf/conf.h"

enum check_resource {
    CHECK_SOCKETS,
    CHECK_PROGRAMS,
    CHECK_RESOURCE_COUNT,
};

struct check_budget {
    struct list within_share, past_share; // the queues in which checks wait
    unsigned running, limit;
    unsigned borrowed, borrow_limit;
    unsigned share; // of each upstream
};

struct checker {
    struct ev_loop *loop;
    struct check_budget budgets[CHECK_RESOURCE_COUNT];
    ev_timer start_more;
    uint64_t passed, failed;
};

// One upstream's use of one budget. Starts zeroed.
struct check_queue {
    struct list node;
    struct list waiting;
    unsigned share_in_use;
};

// One check's claim on a slot.
struct check_slot {
    struct checker *checker;
    struct check_budget *budget;
    struct check_queue *queue;
    void (*on_granted)(struct check_slot *slot);
    struct list node;
    enum {
        SLOT_UNWANTED,
        SLOT_AWAITED,
        SLOT_FROM_SHARE,
        SLOT_BORROWED,
    } state;
};

static inline enum check_resource check_resource(const struct check_conf *check)
{
    return check->kind == CHECK_EXEC ? CHECK_PROGRAMS : CHECK_SOCKETS;
}

void checker_init(struct checker *checker, struct ev_loop *loop);
void checker_free(struct checker *checker);

// Returns the most descriptors that checks will then hold.
unsigned checker_set_limit(struct checker *checker, const struct conf *conf,
                           unsigned descriptor_limit);

// The slot is granted in a later turn of the loop.
void check_slot_request(struct check_slot *slot);
void check_slot_release(struct check_slot *slot); // in any state
