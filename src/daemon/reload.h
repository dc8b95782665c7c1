// Reloads the conf without restarting the process.
#pragma once

#include "daemon/change.h"
#include "spliced/base/job.h"
#include "spliced/conf/diff.h"

struct reload {
    struct daemon *daemon;
    enum {
        RELOAD_IDLE,
        RELOAD_RUNNING,
        RELOAD_ASKED_AGAIN, // one runs, but it may have read the conf too early, so another follows
    } phase;
    enum reload_kind {
        RELOAD_REAL,
        RELOAD_DRY_RUN
    } kind; // of the one that runs
    struct change change;
    struct conf_diff diff;
    struct job job;
    int result;                        // of the job
    struct list callers, next_callers; // wait for this reload, and for the one that follows
    struct list dry_run_callers;       // wait for a dry run that has not begun
};

void reload_init(struct reload *reload, struct daemon *daemon);

// `caller` may be NULL. Otherwise it gets its reply when the reload has ended.
void reload_ask(struct reload *reload, struct request *caller);

// Tells the caller what a reload would change, or why it would fail.
void reload_ask_dry_run(struct reload *reload, struct request *caller);

// Returns -ETIMEDOUT if the reload's thread is stuck. The caller must then free nothing of the
// daemon.
int reload_free(struct reload *reload);
