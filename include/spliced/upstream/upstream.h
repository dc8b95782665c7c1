// An upstream's live state: its servers, its balancer, and the queue of requests for a server.
// Workers request and release servers. The main thread changes the server set and the health.
#pragma once

#include <pthread.h>

#include "spliced/upstream/balance/balancer.h"
#include "spliced/upstream/health/monitor.h"
#include "spliced/upstream/upstream_tls.h"

// The upstream's settings that a dial needs.
struct dial_rules {
    nanoseconds connect_timeout;
    unsigned retries;
    enum proxy_version send_proxy;
    unsigned proxy_tlvs; // enum proxy_tlvs
    bool sends_proxy_once;
    enum starttls_protocol starttls;
    unsigned version;      // changes whenever the rules or the source addresses may have
    bool is_transparent;   // `source client`
    bool has_alternatives; // more than one server
};

struct upstream {
    struct registry_entry entry; // keyed by name
    struct upstream_set *set;

    // Main thread only.
    struct registry servers;          // keyed by address
    struct server_source *source;     // NULL once it has left the conf
    const struct upstream_conf *conf; // of `source`
    const struct upstream_tls *tls;   // of `source`; or NULL
    bool awaits_dns;                  // a name has yet to get its first answer
    struct list update_node;          // linked while a change of state waits to take effect
    unsigned best_rank;               // of the usable members at the last update
    bool is_serving, is_out;          // at the last update; out: no server is active or expected
    bool is_evicting_fallbacks;
    bool has_started; // its first DNS answers and first checks are in
    ev_timer slow_start_timer;
    struct monitor_group monitors;

    pthread_mutex_t lock; // guards the fields below; the main thread may read them without it
    struct balancer balancer;
    struct dial_rules rules;
    nanoseconds queue_timeout;
    struct tls_client *traffic_tls; // held; or NULL
    bool expects_servers;           // if no server is active, requests wait for one
    bool awaits_better_server;      // requests wait: a first check may yield a better server
    bool is_copy;                   // in a finisher, where the daemon makes each first choice
    struct list waiting;
    _Atomic size_t waiting_count;
};

// One connection's request for a server.
struct server_request {
    struct list node;
    struct mailbox *mailbox;
    struct message answered; // posted when a queued request ends, with or without a server
    struct balance_key key;
    bool never_waits; // fail rather than wait in the queue
    bool would_wait;  // set if it failed for that reason
    nanoseconds queue_timeout;

    // Any thread may write these while the request is queued, so its owner must not read them then.
    struct dial_rules rules;
    struct tls_client *tls; // held; or NULL
    struct server *server;
    unsigned server_evictions; // at the time of the choice
    struct endpoint source;    // AF_UNSPEC: the kernel's choice
};

struct upstream *upstream_new(struct upstream_set *set);
void upstream_free(struct upstream *upstream);

// The main thread changes servers and the server set between these two calls, which lock and
// unlock. upstream_end_change also answers queued requests.
void upstream_begin_change(struct upstream *upstream);
void upstream_end_change(struct upstream *upstream);

// Returns -EINPROGRESS if the request was queued. Otherwise returns 0, and `request->server` is the
// chosen server, or NULL if there is none.
int upstream_request_server(struct upstream *upstream, struct server_request *request);

// False for an upstream that is known only from an upgrade's state, which has no TLS settings or
// other rules. Its servers must not be dialled.
bool upstream_has_rules(struct upstream *upstream);

// Counts a connection whose server was chosen in another process, regardless of health and limits.
// Fills in `request`, unless it is NULL.
void upstream_restore_request(struct server *server, struct server_request *request);

// Takes the request out of the queue. If it was granted a server meanwhile, it keeps that server.
// With `takes_best_now`, a request that was only waiting for a better server gets the current best.
void upstream_cancel_request(struct upstream *upstream, struct server_request *request,
                             bool takes_best_now);

// For a request whose server has failed at once: gives it one that it has not tried, or none. It
// never waits.
void upstream_request_another(struct server_request *request);

bool server_request_was_tried(const struct server_request *request);

// Releases all that the request holds. It must not be queued. May be repeated.
void server_request_free(struct server_request *request);

// Ends a connection's use of its server. Takes NULL.
void upstream_release(struct server *server);

// The nth of the upstream's `source` addresses in the server's address family. `nth` wraps around.
struct endpoint upstream_source(const struct server *server, size_t nth);

static inline const struct server_set *upstream_server_set(const struct upstream *upstream)
{
    return upstream->balancer.server_set;
}
