// The old program's side of an upgrade. upgrade.c says how it works.
#pragma once

#include <sys/stat.h>

#include "daemon/request/server.h"
#include "daemon/upgrade/dry_run.h"
#include "daemon/upgrade/rollback.h"

struct upgrade {
    struct daemon *daemon;
    enum upgrade_phase {
        UPGRADE_IDLE,
        UPGRADE_DRY_RUN,  // waits for the dry runs to get ready
        UPGRADE_WAITING,  // for a reload, a reopening of logs or a tap to end
        UPGRADE_QUIESCED, // signals and new requests wait, while open requests finish
    } phase;
    nanoseconds quiesced_at;
    struct rollback rollback;
    struct dry_run dry_run;          // the new program, with the conf on disk
    struct dry_run rollback_dry_run; // this program, with the conf in force
    unsigned dry_runs_pending;
    // If either has changed when the handover is due, the dry runs are repeated.
    struct stat program_at_dry_run;
    uint64_t reloads_at_dry_run;
    ev_timer poll, timeout;
};

void upgrade_init(struct upgrade *upgrade, struct daemon *daemon);

// `caller` may be NULL. Otherwise it gets its reply when the upgrade has ended, from whichever
// program runs then.
void upgrade_ask(struct upgrade *upgrade, struct request *caller);

// Makes the running upgrade fail, if there is one.
void upgrade_cancel(struct upgrade *upgrade, const char *reason);

// Counts and logs a failure, and tells the callers.
void upgrade_report_failure(struct daemon *daemon, const char *reason);
