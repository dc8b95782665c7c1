// All upstreams, with the resolver and the checker that they share. Main thread only.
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
    struct list pending_updates;
    ev_prepare update_watcher;

    // Must close the connections of servers with `is_being_evicted`. If the upstream has
    // `is_evicting_fallbacks`, it must also close those that went to a fallback instead.
    void (*evict)(struct upstream_set *set, const struct upstream *upstream);
    // Must arrange a later call of upstream_set_sweep.
    void (*ask_for_sweep)(struct upstream_set *set);
};

// Set the callbacks and zero the other fields first. Returns 0 or -ENOMEM.
int upstream_set_init(struct upstream_set *set, struct mailbox *mailbox, unsigned worker_count);
void upstream_set_free(struct upstream_set *set);

// NULL if there is none.
struct upstream *upstream_set_find(const struct upstream_set *set, const char *name);

// Frees unused upstreams, servers and lookups. Returns whether any upstream or server that has left
// the conf is still in use.
bool upstream_set_sweep(struct upstream_set *set);
