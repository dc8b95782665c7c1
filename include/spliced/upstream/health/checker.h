// Limits how many health checks run at once, and shares that budget among the upstreams. Main
// thread only.
//
// Each upstream has a few reserved slots, so checks that hang in one upstream cannot delay
// another's. An upstream that needs more borrows from the unreserved slots, which go round robin.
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
    struct list within_share, past_share; // of struct check_queue: those with waiting checks
    unsigned running, limit;
    unsigned borrowed, borrow_limit;
    unsigned share; // the slots reserved for each upstream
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

// One check's request for a slot.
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

// Divides the budgets for this conf. Returns the maximum number of descriptors that checks hold.
unsigned checker_set_limit(struct checker *checker, const struct conf *conf,
                           unsigned descriptor_limit);

// `on_granted` runs in a later iteration of the loop.
void check_slot_request(struct check_slot *slot);
void check_slot_release(struct check_slot *slot); // in any state
