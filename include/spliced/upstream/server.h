// One address of an upstream. It lives on, with its health and counts, for as long as the upstream
// has that address or a connection uses it.
#pragma once

#include "spliced/base/address.h"
#include "spliced/base/counter.h"
#include "spliced/base/log.h"
#include "spliced/base/mailbox.h"
#include "spliced/base/registry.h"
#include "spliced/upstream/connect/source_ports.h"

enum server_state {
    SERVER_UNCHECKED,
    SERVER_UP,
    SERVER_DOWN,
    SERVER_DRAINING,
    SERVER_DISABLED,
    SERVER_STATE_COUNT,
};

// Servers of a lower rank are used first. SRV priorities are below this.
#define BACKUP_RANK 65536U
#define NO_RANK (~0U)

#define SERVER_REASON_SIZE 256

// What the conf and DNS say about a server.
struct server_settings {
    const char *name;
    unsigned weight;
    unsigned rank;
    unsigned max_connections; // 0: no limit
    uint16_t check_port;      // 0: the check's, or else the server's own
    const char *tls_name;     // what its certificate must be for
    bool is_repeat;           // an earlier server has the same name and address
};

// One worker's counts, on a cache line of their own.
struct server_counts {
    _Alignas(CACHE_LINE) struct counter bytes[2]; // by sender
};

struct server {
    struct registry_entry entry; // in its upstream; each claim on it is a user
    struct upstream *upstream;
    struct address address;
    const char *address_text;
    _Atomic(const char *) name, tls_name;

    // The main thread's.
    struct server_name *names;       // each that it has had, since a worker may be reading one
    enum server_state health;        // unchecked, up or down
    enum server_state admin_state;   // the operator's: up, draining or disabled
    char reason[SERVER_REASON_SIZE]; // for its health
    uint64_t health_changes;
    unsigned conf_weight;
    bool has_admin_weight;
    unsigned admin_weight;
    uint16_t check_port;
    struct monitor *monitor;   // NULL without checks
    const char *checks_memory; // see monitor_install; only while an upgrade commits its conf
    ev_timer sideline;
    bool is_member, is_pinned;
    bool is_retired;         // its upstream has left the conf, so its health is out of date
    bool is_check_overdue;   // its first check cannot be run, so no client waits for it
    bool is_eviction_waived; // it went down in a way that closes no connection
    bool is_repeat;          // as in its settings
    bool is_active;          // takes new connections now

    // Under the upstream's lock.
    unsigned weight, rank, max_connections;
    bool is_usable, is_chosen, is_avoided;
    size_t position;  // among the members
    size_t heap_slot; // from 1; 0 unless it is among those that take traffic now
    uint64_t turn;
    size_t next_source;

    // Any thread's.
    _Atomic unsigned connections;
    _Atomic unsigned failures_in_a_row;
    _Atomic unsigned evictions; // how often the dials to it were called off
    _Atomic bool is_being_evicted;
    _Atomic bool is_distant;   // its last handshake was not over when connect returned
    _Atomic bool has_no_route; // at the last dial
    struct source_ports source_ports;
    _Atomic uint64_t connected, connect_failures;
    struct message keeps_failing, refuses_certificate;
    struct log_limit failure_log;
    struct server_counts counts[]; // by worker
};

// These return NULL when out of memory.
struct server *server_new(struct upstream *upstream, const struct address *address);
const char *server_keep_name(struct server *server, const char *name);

void server_free(struct server *server);

// A pinned server stays in its upstream's registry, though it is no member and has no user.
void server_pin(struct server *server, bool is_pinned);

// Keeps the server from being destroyed. The caller must have a hold or claim on it.
struct server *server_hold(struct server *server);
void server_drop(struct server *server); // takes NULL

// The operator's order if there is one, or else its health.
enum server_state server_state(const struct server *server);
const char *server_state_word(enum server_state state);

// By its name or its address.
bool server_is_called(const struct server *server, const char *name);

uint64_t server_bytes(const struct server *server, enum side sender);
