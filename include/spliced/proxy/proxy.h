// The proxy as a whole: its workers, and the state that lives beside the conf. The functions
// belong to the main thread.
#pragma once

#include "spliced/base/mailbox.h"
#include "spliced/base/registry.h"
#include "spliced/proxy/kernel_relay.h"
#include "spliced/proxy/listen/inherited.h"
#include "spliced/proxy/observe/access_log.h"
#include "spliced/proxy/observe/sink.h"
#include "spliced/proxy/worker.h"
#include "spliced/relay/stream/relay.h"
#include "spliced/upstream/upstream_set.h"

#define SWEEP_PERIOD (250 * MILLISECOND)

enum process_role {
    ROLE_DAEMON,
    ROLE_FINISHER, // a child that finishes the connections which an upgrade could not move
};

struct connection;

struct proxy {
    enum process_role role;
    struct ev_loop *loop;
    struct mailbox mailbox;
    struct pause_log pauses;
    struct worker **workers;
    unsigned worker_count;

    struct plan *plan;            // the live conf, or NULL
    const struct conf *conf;      // the plan's
    size_t listening_descriptors; // that the plan uses
    struct registry listen_sockets, listeners;
    struct registry shadow_stats;
    struct sink_set sinks;
    struct list taps;
    uint64_t last_tap_id;
    struct upstream_set upstreams;
    struct inherited inherited;
    struct kernel_relay kernel;
    ev_timer sweep;
    bool is_sweeping_paused;
    uint64_t retired_bytes[PATH_COUNT]; // of listeners that are gone

    struct message drained;
    void (*on_drained)(struct proxy *proxy);

    // Shared with the workers.
    struct access_log access_log;
    // A finisher calls this in place of logging a close.
    void (*report_close)(struct connection *connection, enum close_reason reason);
    struct pool_budget budget;
    _Atomic unsigned connections, max_connections;
    _Atomic unsigned waiting_workers; // for room to accept
    _Atomic unsigned shadows_open, max_shadows;
    unsigned max_requests; // on the control socket, and again on the metrics port
    _Atomic uint64_t last_connection_id;
    _Atomic bool is_draining;
    struct log_limit limit_log;
    pthread_mutex_t handshakes_lock; // for each listener's crowd too
    struct list pending_handshakes;
};

int proxy_start_workers(struct proxy *proxy);

// Ends their threads and nothing else. Until they start again, what is theirs is the main thread's.
void proxy_pause_workers(struct proxy *proxy);

// Before anything is mirrored. A proxy that never mirrors saves the descriptors.
int proxy_open_feeders(struct proxy *proxy, struct failure *failure);

// Runs the function on each worker's thread in turn, and waits for it.
void proxy_call_workers(struct proxy *proxy, void (*function)(struct worker *, void *),
                        void *argument);

// Waits until the loop of each has come round.
void proxy_hear_from_workers(struct proxy *proxy);

// Destroys what no conf wants and no connection uses, now and then until none is left.
void proxy_sweep(struct proxy *proxy);

// For as long as another thread prepares a plan.
void proxy_pause_sweeping(struct proxy *proxy, bool is_paused);
