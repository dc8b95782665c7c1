// A server is one address of an upstream. It keeps its health and counts for as long as the
// upstream has that address or a connection uses it.
#pragma once

#include "spliced/base/address.h"
#include "spliced/base/clock.h"
#include "spliced/base/counter.h"
#include "spliced/base/log.h"
#include "spliced/base/mailbox.h"
#include "spliced/base/registry.h"
#include "spliced/base/server_counts.h"
#include "spliced/upstream/connect/source_ports.h"

enum server_state {
    SERVER_UNCHECKED,
    SERVER_UP,
    SERVER_DOWN,
    SERVER_DRAINING,
    SERVER_DISABLED,
    SERVER_STATE_COUNT,
};

// How long a server has been usable, compared with its upstream's `slow-start`.
enum server_warmth {
    SERVER_WARM,
    SERVER_COLD, // it is not usable
    SERVER_IN_SLOW_START,
    SERVER_WARMING_AT_FULL_SHARE, // no warm server could take its clients
    SERVER_WARMTH_COUNT,
};

// Servers of a lower rank are used first. SRV priorities are below this.
#define BACKUP_RANK 65536U
#define NO_RANK (~0U)

#define SERVER_REASON_SIZE 256

// A server's settings, from the conf and DNS.
struct server_settings {
    const char *name;
    unsigned weight;
    unsigned rank;
    unsigned max_connections; // 0: no limit
    struct port_shift shift;
    uint16_t check_port;  // 0: the check's, or else the server's own
    const char *tls_name; // the name that its certificate must have
    bool is_disabled;
    bool is_repeat; // an earlier server has the same name and address
};

// The runs of all of a server's checks, by their result.
struct check_counts {
    uint64_t passed, failed, other_role, inconclusive;
};

struct server {
    struct registry_entry entry; // in its upstream; each hold counts as a user
    struct upstream *upstream;
    struct address address; // with a shift, its port is 0; see server_address_for
    struct port_shift shift;
    const char *address_text;
    _Atomic(const char *) name, tls_name;

    // Main thread only.
    struct server_name *names;       // all past names too: a worker may be reading one
    enum server_state health;        // unchecked, up or down
    enum server_state admin_state;   // set by the operator: up, draining or disabled
    char reason[SERVER_REASON_SIZE]; // for its health
    nanoseconds state_since;         // when server_state last changed, on the monotonic clock
    nanoseconds state_since_wall;    // the same moment, on the wall clock
    uint64_t health_changes;
    enum server_warmth warmth;
    nanoseconds usable_since;
    bool is_disabled_in_conf;
    unsigned conf_weight;
    bool has_admin_weight;
    unsigned admin_weight;
    uint16_t check_port;
    struct check_counts check_counts;
    nanoseconds check_duration; // the longest of its checks' last runs; 0 before the first

    struct monitor *monitor;   // NULL without checks
    const char *saved_checks;  // set only while an upgrade commits its conf
    ev_timer sideline_timer;   // runs while the server is left out after failed connects
    bool is_member, is_pinned; // `is_member`: it is in the upstream's current server set
    bool is_retired;           // its upstream has left the conf, so its health is out of date
    bool is_check_overdue;     // its first check cannot be run, so no client waits for it
    bool keeps_connections;    // it went down without closing its connections
    bool has_other_role;       // it is well, and down only because a check's role= does not match
    bool is_repeat;            // see struct server_settings
    bool is_active;            // takes new connections now

    // Under the upstream's lock.
    unsigned weight, rank, max_connections;
    bool is_usable;              // it is up, enabled and has a weight
    bool is_chosen;              // the one server in use under `balance single`
    bool is_avoided;             // during one choice: the connection has already tried it
    size_t position;             // among the members
    size_t heap_index;           // from 1; 0 unless the server is active
    uint64_t virtual_deadline;   // for round robin; see balancer.c
    unsigned withheld_percent;   // the part of its share that slow start still holds back
    unsigned slow_start_credit;  // in percent of a connection
    struct server *next_skipped; // during one choice: the servers that slow start has passed over
    int64_t backup_credit;       // for round robin among backups that are not active
    size_t next_source;

    // Any thread.
    _Atomic unsigned connections;
    _Atomic unsigned failures_in_a_row;
    _Atomic unsigned evictions; // an increase cancels the dials in progress
    _Atomic bool is_being_evicted;
    _Atomic bool sheds_sessions;     // it is down or disabled, so its UDP sessions move
    _Atomic bool is_slow_to_connect; // the last TCP handshake outlasted connect()
    _Atomic bool has_no_route;       // at the last dial
    struct source_ports source_ports;
    _Atomic uint64_t connected, connect_failures;
    struct histogram connect_times; // of the TCP and unix attempts that succeeded
    struct message keeps_failing, refuses_certificate;
    struct log_limit failure_log;
    struct server_counts counts[]; // by worker
};

// These return NULL when out of memory.
struct server *server_new(struct upstream *upstream, const struct address *address,
                          struct port_shift shift);
const char *server_keep_name(struct server *server, const char *name);

void server_free(struct server *server);

// A pinned server stays in its upstream's registry even if it is not a member and has no users.
void server_pin(struct server *server, bool is_pinned);

// Keeps the server from being freed. The caller must already hold it, directly or by a request.
struct server *server_hold(struct server *server);
void server_drop(struct server *server); // takes NULL

// The admin state if that is draining or disabled, and otherwise the health.
enum server_state server_state(const struct server *server);
void server_mark_state_change(struct server *server); // sets `state_since` to now
const char *server_state_word(enum server_state state);

// Where a client that dialled this port is sent. The port is 0 if a shift gives none.
struct address server_address_for(const struct server *server, uint16_t dialled);
struct address_text server_address_text_for(const struct server *server, uint16_t dialled);

// Whether `name` is the server's name or its address.
bool server_is_called(const struct server *server, const char *name);

uint64_t server_bytes(const struct server *server, enum side sender);
struct histogram_totals server_response_times(const struct server *server);
struct histogram_totals server_connect_times(const struct server *server);
