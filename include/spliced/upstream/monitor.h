// Runs a server's checks at their intervals, and turns their results into its health. Belongs to
// the main thread.
#pragma once

#include "spliced/conf/conf.h"
#include "spliced/upstream/server.h"

// Bounds the checks that run at one time. Those past the bound wait in turn.
struct checker {
    struct ev_loop *loop;
    struct check_lane {
        struct list waiting;
        unsigned running, limit;
    } sockets, programs;
    ev_timer start_more;
    uint64_t passed, failed;
};

void checker_init(struct checker *checker, struct ev_loop *loop);
void checker_free(struct checker *checker);

// Returns the most descriptors that checks will then hold.
unsigned checker_set_limit(struct checker *checker, const struct conf *conf,
                           unsigned descriptor_limit);

struct monitor;

// Whether it asks the server just what `conf` would ask. Timings may differ.
bool monitor_matches(const struct monitor *monitor, const struct upstream_conf *conf,
                     uint16_t check_port);

// Does nothing until it is started. NULL when out of memory.
struct monitor *monitor_new(struct checker *checker, struct server *server,
                            const struct upstream_conf *conf, uint16_t check_port);

// Takes the timings of a conf that matches, and lets go of the one before.
void monitor_follow(struct monitor *monitor, const struct upstream_conf *conf);

// The first checks run at once, and decide alone.
void monitor_start(struct monitor *monitor);
void monitor_stop(struct monitor *monitor);

// As monitor_start, but with what the checks have found so far.
void monitor_resume(struct monitor *monitor);

// Adds what the checks ask and have found. A new monitor that asks the same can recall that from
// the text, which may be NULL, and says whether it did.
void monitor_remember(const struct monitor *monitor, struct text *memory);
bool monitor_recall(struct monitor *monitor, const char *memory);

void monitor_free(struct monitor *monitor); // takes NULL
