// A thread with an event loop, which owns its connections outright.
#pragma once

#include "spliced/base/mailbox.h"
#include "spliced/proxy/connection/keepalive.h"
#include "spliced/proxy/listen/accept_balance.h"
#include "spliced/proxy/shadow/shadow.h"
#include "spliced/relay/stream/relay.h"

struct worker {
    struct proxy *proxy;
    unsigned index;
    pthread_t thread;
    bool is_running;
    struct ev_loop *loop;
    struct mailbox mailbox;
    struct message pause;
    struct relay_context relay;
    struct mirror_feeder *feeder; // NULL until proxy_open_feeders
    struct worker_taps *taps;     // NULL while there is no tap
    struct list connections;
    struct list *scan_next; // where a survey of them goes on; NULL if none is under way
    struct keepalive_sweep keepalives;
    struct accept_state accepting;
    struct worker_shadows shadows;
    struct counter accept_pauses;
};

// Returns 0 or a negative errno. The thread does not run yet.
int worker_open(struct proxy *proxy, unsigned index, struct worker **worker);

// The same in place, with no regard for what was there.
int worker_init(struct worker *worker, struct proxy *proxy, unsigned index);

int worker_start(struct worker *worker);

// Runs the function on its thread and waits; or here, if it has none.
void worker_call(struct worker *worker, void (*function)(struct worker *, void *), void *argument);

void worker_ask_to_pause(struct worker *worker);
void worker_wait_for_pause(struct worker *worker);

// Resets the worker's connections and ends its thread.
void worker_stop(struct worker *worker);
void worker_close(struct worker *worker);
