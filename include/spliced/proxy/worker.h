// A thread with an event loop. Only that thread touches the worker's connections.
#pragma once

#include "spliced/base/mailbox.h"
#include "spliced/mirror/scratch.h"
#include "spliced/relay/stream/relay.h"

// What a worker's acceptors share. listen/acceptor.c explains pausing and yielding.
struct accept_state {
    struct list paused;   // acceptors that wait for a slot; the first is served next
    struct list yielding; // acceptors that leave their clients to a less busy worker
    ev_timer retry, end_yield;
    ev_async wake;

    // Other workers touch these.
    _Atomic unsigned connections;
    _Atomic nanoseconds woken_at;      // 0 once the worker has answered
    _Atomic nanoseconds waiting_since; // 0 unless the worker waits for a slot
};

// What a worker's shadows share.
struct worker_shadows {
    struct list shadows;         // those of streams, until they end
    struct scratch_pipe scratch; // opened when first needed
    struct shadow *holder;       // the shadow whose bytes are in the scratch pipe, or NULL
    size_t held;                 // how many bytes those are
    ev_prepare pass_on;          // empties the scratch pipe before the loop sleeps

    struct list udp_shadows;    // those of sessions, while they are open
    struct list shared_sockets; // see shadow/udp_shared.h
    ev_timer udp_sweep;
};

// See connection/keepalive.h.
struct keepalive_sweep {
    ev_timer timer;
    nanoseconds last_connect;
    nanoseconds swept_at; // connections accepted since may owe their keepalive
};

struct worker {
    struct proxy *proxy;
    unsigned index;
    pthread_t thread;
    bool is_running;
    struct ev_loop *loop;
    struct mailbox mailbox;
    struct message pause;
    struct relay_context relay;
    struct udp_worker *udp;         // NULL until udp_prepare_workers
    struct mirror_feeder *feeder;   // NULL until proxy_open_feeders
    struct worker_taps *taps;       // NULL while there is no tap
    struct worker_clients *clients; // see observe/client_totals.h
    struct list connections;
    struct list *scan_next; // where a connection scan continues; NULL if none is under way
    struct keepalive_sweep keepalives;
    struct accept_state accepting;
    struct worker_shadows shadows;
    struct counter accept_pauses;
};

int worker_start(struct worker *worker);

// Runs the function on the worker's thread, and waits for it. If the worker is paused, the function
// runs on the calling thread.
void worker_call(struct worker *worker, void (*function)(struct worker *, void *), void *argument);

// Pausing ends the thread and keeps all else. With two steps, workers can pause in parallel.
void worker_ask_to_pause(struct worker *worker);
void worker_wait_for_pause(struct worker *worker);

// Makes the worker resume its paused and yielding acceptors. Any thread may call this.
void worker_wake_acceptors(struct worker *worker);
