// An upstream's live state: its servers, whose turn it is, and who waits for one. Workers claim
// and release servers under the upstream's lock; the main thread changes the set and its health.
#pragma once

#include <pthread.h>

#include "spliced/upstream/balance/balancer.h"
#include "spliced/upstream/health/monitor.h"
#include "spliced/upstream/upstream_tls.h"

// What a dial goes by.
struct dial_rules {
    nanoseconds connect_timeout;
    unsigned retries;
    enum proxy_version send_proxy;
    bool is_transparent;   // `source client`
    bool has_alternatives; // more than one server
};

struct upstream {
    struct registry_entry entry; // keyed by name
    struct upstream_set *set;

    // The main thread's.
    struct registry servers;          // keyed by address
    struct server_source *source;     // NULL once it has left the conf
    const struct upstream_conf *conf; // the roster's
    const struct upstream_tls *tls;   // the roster's, or NULL
    bool awaits_dns;                  // a name has yet to get its first answer
    struct list review;               // linked while a change of state waits to take effect
    unsigned best_rank;               // of the usable members at the last review
    bool is_serving, is_out;          // at the last review
    bool is_evicting_fallbacks;
    struct monitor_group monitors;

    pthread_mutex_t lock; // guards the rest, which the main thread may read without it
    struct balancer balancer;
    struct dial_rules rules;
    nanoseconds queue_timeout;
    struct tls_client *traffic_tls; // held; or NULL
    bool expects_servers;           // worth waiting for, if none is active
    bool is_settling;               // a better choice may be only a first check away
    bool is_copy;                   // in a finisher: a first choice is the daemon's to make
    struct list waiting;
    _Atomic size_t waiting_count;
};

// One connection's request for a server.
struct server_request {
    struct list node;
    struct mailbox *mailbox;
    struct message answered; // posted when a claim that had to wait has its server, or none
    struct balance_key key;
    bool never_waits; // it gets no server instead
    nanoseconds queue_timeout;

    // Any thread may write these while the claim waits, so its owner must not read them then.
    struct dial_rules rules;
    struct tls_client *tls; // held; or NULL
    struct server *server;
    unsigned server_evictions; // at the time of the choice
    struct endpoint source;    // AF_UNSPEC: the kernel's choice
};

struct upstream *upstream_new(struct upstream_set *set);
void upstream_free(struct upstream *upstream);

// The main thread changes servers and lineup between these. The second answers claims that waited.
void upstream_begin_change(struct upstream *upstream);
void upstream_end_change(struct upstream *upstream);

// Returns false if the claim must wait. Otherwise `claim->server` is set, or NULL if there is none.
bool upstream_request_server(struct upstream *upstream, struct server_request *request);

// For a connection that chose its server in another process. Nothing stands in its way. `claim`
// is filled in, unless it is NULL.
void upstream_restore_request(struct server *server, struct server_request *request);

// Ends the wait. A server that was granted meanwhile stays in the claim; with `settles`, so does
// one that was held back only in hope of a better.
void upstream_cancel_request(struct upstream *upstream, struct server_request *request,
                             bool settles);

// Ends a connection's use of the server that it claimed. Takes NULL.
void upstream_release(struct server *server);

// The nth of the upstream's `source` addresses that suit the server, counting round.
struct endpoint upstream_source(const struct server *server, size_t nth);

static inline const struct server_set *upstream_server_set(const struct upstream *upstream)
{
    return upstream->balancer.server_set;
}
