// One check of one server: what monitor.c, which runs it, shares with check_change.c, which carries
// its results through reloads and upgrades.
#pragma once

#include "spliced/upstream/health/monitor.h"
#include "upstream/health/probe.h"

// A check that has changed may be mistyped, so its failures take no server down until it has
// passed.
enum check_proof {
    CHECK_PROVEN,
    CHECK_UNPROVEN,      // until it passes on any server of the upstream
    CHECK_PORT_UNPROVEN, // until it passes on a server with the same check-port=
};

// What outlasts a reload or an upgrade.
struct check_record {
    uint64_t question; // a hash of what it asks, and of how the upstream connects
    uint16_t port;     // the server's check-port=, or 0
    nanoseconds timeout;
    uint64_t files; // a hash of the state of its TLS files
    enum check_proof proof;
    enum server_state state;
    unsigned streak; // of results that contradict the state
};

struct check {
    struct probe probe;
    struct monitor *monitor;
    struct check_slot slot;
    ev_timer timer; // until it is due, and then until it is late
    nanoseconds due;
    struct check_record record;
    enum {
        RESULT_NONE, // since it changed
        RESULT_COUNTED,
        RESULT_IGNORED, // it failed while unproven
        RESULT_UNDECIDED,
    } last_result;
    char *failure;      // why it was last ignored or undecided; or NULL
    bool owes_pass;     // since monitor_recheck
    uint64_t proved_at; // the group's `changes` when it last passed on a server with this port
};

struct monitor {
    struct server *server;
    uint64_t hash; // of all its checks, as release 0.1.0 computes it
    size_t check_count;
    struct check checks[];
};

// Whether it is scheduled, waiting or running.
bool check_is_started(const struct check *check);

// Abandons a run that is under way, and begins another.
void check_run_now(struct check *check);

// Takes the timings of a conf that asks the same.
void check_follow(struct check *check, const struct check_conf *conf);

uint64_t check_question(const struct upstream_conf *upstream, const struct check_conf *check);

// Tells the same check on the other servers that this one has passed.
void check_prove(struct check *check);
