// All upstreams, with the resolver and the checker that they share. Belongs to the main thread.
#pragma once

#include "spliced/upstream/dns/resolver.h"
#include "spliced/upstream/health/monitor.h"
#include "spliced/upstream/upstream.h"

struct upstream_set {
    struct mailbox *mailbox; // the main thread's
    unsigned worker_count;
    struct registry upstreams;
    struct resolver *resolver;
    struct checker checker;
    struct list to_review;
    ev_prepare review;

    // Must close the connections of the servers that are being evicted and, if the upstream says
    // so, those that went to a fallback in its stead.
    void (*evict)(struct upstream_set *set, const struct upstream *upstream);
    // Must lead to upstream_set_sweep.
    void (*ask_for_sweep)(struct upstream_set *set);
};

// The callbacks must be set, and the rest zeroed.
int upstream_set_init(struct upstream_set *set, struct mailbox *mailbox, unsigned worker_count);
void upstream_set_free(struct upstream_set *set);

// NULL if there is none.
struct upstream *upstream_set_find(const struct upstream_set *set, const char *name);

// Returns whether something that has left the conf is still in use.
bool upstream_set_sweep(struct upstream_set *set);
