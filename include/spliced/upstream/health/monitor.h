// Runs a server's checks at their intervals, and turns their results into its health. Belongs to
// the main thread.
#pragma once

#include "spliced/upstream/health/checker.h"
#include "spliced/upstream/server.h"

// What the monitors of one upstream share. Starts zeroed.
struct monitor_group {
    struct check_queue queues[CHECK_RESOURCE_COUNT];
    struct log_limit undecided_log, late_log;
    bool may_have_unproven;
    uint64_t changes; // how often a check has become unproven
};

struct monitor;

// Does nothing until it is installed. NULL when out of memory.
struct monitor *monitor_new(struct checker *checker, struct server *server,
                            const struct upstream_conf *conf, uint16_t check_port);
void monitor_free(struct monitor *monitor); // takes NULL

// Forgets what the checks have found. They run at once, and their first results decide alone.
void monitor_start(struct monitor *monitor);
void monitor_stop(struct monitor *monitor);

// As monitor_start, but with what the checks have found so far.
void monitor_resume(struct monitor *monitor);

// As monitor_resume. The second then says whether some check has yet to pass.
void monitor_recheck(struct monitor *monitor);
bool monitor_owes_pass(const struct monitor *monitor);

// False while a check is unproven or cannot be run, so that a dead server could go unnoticed.
bool monitor_is_conclusive(const struct monitor *monitor);

// The rest is for a change of conf.

// Whether it asks the server just what `conf` would ask. Timings may differ.
bool monitor_matches(const struct monitor *monitor, const struct upstream_conf *conf,
                     uint16_t check_port);

// Takes the timings of a conf that matches, and lets go of the one before.
void monitor_follow(struct monitor *monitor, const struct upstream_conf *conf);

// Makes it the server's monitor, and starts it unless the server is disabled. It goes on from the
// one before or, in an upgrade, from the server's `checks_memory`.
void monitor_install(struct monitor *monitor);

// Adds what the checks ask and have found, as text for `checks_memory`.
void monitor_remember(const struct monitor *monitor, struct text *memory);

// Adds a line for each changed check of the upstream whose failures are being ignored. Returns
// whether one of those has yet to give its first result on some server.
bool monitors_describe_unproven(const struct upstream *upstream, struct text *lines);
