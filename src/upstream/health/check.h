// One check of one server. monitor.c runs it, and check_change.c carries its results through
// reloads and upgrades.
#pragma once

#include "spliced/upstream/health/monitor.h"
#include "upstream/health/probe.h"

// A changed check may have a typo. It is "unproven" until it has passed once, and until then its
// failures take no server down.
enum check_proof {
    CHECK_PROVEN,
    CHECK_UNPROVEN,      // until it passes on any server of the upstream
    CHECK_PORT_UNPROVEN, // until it passes on a server with the same check-port=
};

// The part of a check that survives a reload or an upgrade.
struct check_record {
    uint64_t definition; // a hash of the check's line and of how the upstream connects
    uint16_t port;       // the server's check-port=, or 0
    nanoseconds timeout;
    uint64_t files; // a hash of the state of its TLS files
    enum check_proof proof;
    enum server_state state;
    unsigned streak; // consecutive results that contradict the state
};

struct check {
    struct probe probe;
    struct monitor *monitor;
    struct check_slot slot;
    ev_timer timer; // fires when the check is due, and again if it is late
    nanoseconds due;
    nanoseconds started_at, duration; // of the latest run that began, and that ended
    struct check_record record;
    enum {
        RESULT_NONE, // since it changed
        RESULT_COUNTED,
        RESULT_IGNORED, // it failed while unproven
        RESULT_INCONCLUSIVE,
    } last_result;
    char *failure;                   // why it was last ignored or inconclusive; or NULL
    bool saw_other_role;             // the last failure that counted was PROBE_OTHER_ROLE
    unsigned failures_in_other_role; // in a row since then
    bool awaits_pass;                // set by monitor_recheck, and cleared by a pass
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

// Abandons the current run, if any, and starts another.
void check_run_now(struct check *check);

// Adopts the timings of a conf with the same definition.
void check_follow(struct check *check, const struct check_conf *conf);

uint64_t check_definition_hash(const struct upstream_conf *upstream,
                               const struct check_conf *check);

// Call when the check has passed. Marks it as proven, here and on the upstream's other servers.
void check_prove(struct check *check);
