// The proxy as a whole: the state that the main thread and the workers share.
//
// The main thread loads confs and answers commands. Each worker (worker.h) accepts clients
// (listen/) and runs their connections (connection/) in its own event loop. limits/ decides who
// gets in. observe/ and shadow/ log, list and copy the traffic.
//
// A conf never changes. A reload prepares a new one as a plan (plan.h), and then commits it. State
// that must outlast a reload is kept in registries here, and found again by key: listen sockets,
// listeners, upstreams, sinks and shadow stats. A sweep destroys an entry once no plan wants it and
// no connection uses it.
//
// These functions belong to the main thread. lifecycle.h builds and frees the proxy.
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

#define PORT_BUCKETS 1024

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
    struct list listen_sockets_by_port[PORT_BUCKETS]; // by the port's remainder
    size_t range_descriptors; // the part of `listening_descriptors` that port ranges hold
    bool serves_streams;      // under the plan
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
    struct recent_list *recent;
    // A finisher calls this in place of logging a close.
    void (*report_close)(struct connection *connection, enum close_reason reason);
    struct pool_budget budget;
    _Atomic unsigned connections, max_connections;
    _Atomic unsigned sessions, max_sessions; // the part of `connections` that is UDP
    _Atomic unsigned max_spare_sockets;      // for each worker, and as many again for `one-way`
    _Atomic unsigned local_port_count;
    _Atomic unsigned waiting_workers; // for a slot
    _Atomic unsigned shadows_open, max_shadows;
    _Atomic unsigned udp_shadows_open; // the part of `shadows_open` that is UDP sockets
    unsigned max_requests;             // on the control socket, and again on the metrics port
    _Atomic uint64_t last_connection_id;
    _Atomic bool is_draining;
    struct log_limit limit_log;
    pthread_mutex_t handshakes_lock; // guards each listener's pending handshakes too
    struct list pending_handshakes;
};

int proxy_start_workers(struct proxy *proxy);

// Ends only the workers' threads. Until they start again, the main thread may use their state.
void proxy_pause_workers(struct proxy *proxy);

// Call this before anything is mirrored. A proxy that never mirrors needs no feeders.
int proxy_open_feeders(struct proxy *proxy, struct failure *failure);

// Runs the function on each worker's thread, one at a time, and waits for it.
void proxy_call_workers(struct proxy *proxy, void (*function)(struct worker *, void *),
                        void *argument);

// Returns once every worker's loop has answered, which shows that none is stuck.
void proxy_hear_from_workers(struct proxy *proxy);

// Destroys the registry entries that no plan wants and no connection uses. It repeats every
// SWEEP_PERIOD while an unwanted entry is still in use.
void proxy_sweep(struct proxy *proxy);

// Sweeping must be paused while another thread prepares a plan.
void proxy_pause_sweeping(struct proxy *proxy, bool is_paused);
