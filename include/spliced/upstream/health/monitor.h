// A monitor runs one server's checks at their intervals, and sets the server's health from their
// results. Main thread only.
#pragma once

#include "spliced/upstream/health/checker.h"
#include "spliced/upstream/server.h"

// What the monitors of one upstream share. Starts zeroed.
struct monitor_group {
    struct check_queue queues[CHECK_RESOURCE_COUNT];
    struct log_limit inconclusive_log, late_log;
    bool may_have_unproven;
    uint64_t changes; // how often a check has become unproven
};

struct monitor;

// The monitor does nothing until monitor_install. Returns NULL when out of memory.
struct monitor *monitor_new(struct checker *checker, struct server *server,
                            const struct upstream_conf *conf, uint16_t check_port);
void monitor_free(struct monitor *monitor); // takes NULL

// Discards earlier results and runs the checks at once. Their first results decide the health,
// regardless of `rise` and `fall`.
void monitor_start(struct monitor *monitor);
void monitor_stop(struct monitor *monitor);

// Runs the checks at once, and keeps earlier results.
void monitor_resume(struct monitor *monitor);

// Like monitor_resume. monitor_awaits_pass then returns true until every check has passed again.
void monitor_recheck(struct monitor *monitor);
bool monitor_awaits_pass(const struct monitor *monitor);

// False while a check is unproven or cannot be run. A dead server could then go unnoticed.
bool monitor_is_conclusive(const struct monitor *monitor);

// The functions below serve reloads and upgrades; see check_change.c.

// Whether `conf` defines the same checks as the monitor runs. Timings may differ.
bool monitor_matches(const struct monitor *monitor, const struct upstream_conf *conf,
                     uint16_t check_port);

// Switches to a conf that matches, and adopts its timings. The old conf is no longer used.
void monitor_follow(struct monitor *monitor, const struct upstream_conf *conf);

// Makes this the server's monitor, and starts it unless the server is disabled. It inherits results
// from the previous monitor or, after an upgrade, from the server's `saved_checks`.
void monitor_install(struct monitor *monitor);

// Appends the checks' definitions and results, in the format of `saved_checks`.
void monitor_save(const struct monitor *monitor, struct text *saved);

// Appends a warning for each changed check whose failures are being ignored. Returns whether any
// such check still awaits its first result on some server.
bool monitors_describe_unproven(const struct upstream *upstream, struct text *lines);
