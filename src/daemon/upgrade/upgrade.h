// Replaces the program by exec, in the same process: a trial of the new one -> wait for a quiet
// moment -> hand over. succession.h has the other side.
#pragma once

#include <sys/stat.h>

#include "daemon/request/server.h"
#include "daemon/upgrade/dry_run.h"
#include "daemon/upgrade/rollback.h"

struct upgrade {
    struct daemon *daemon;
    char *program; // the path by which the first program was started
    enum {
        UPGRADE_IDLE,
        UPGRADE_TRYING,
        UPGRADE_WAITING,
    } phase;
    struct rollback rollback;
    struct dry_run dry_run;
    struct dry_run trial_of_rollback; // this program, on the conf in force
    unsigned dry_runs_to_come;
    struct stat tried_program;
    uint64_t reloads_at_dry_run;
    nanoseconds quiesced_at; // since when signals and new requests wait; or 0
    ev_timer look, give_up;
    struct list callers;
    struct list finishers;

    uint64_t successes, failures;
    struct text last_error; // empty if the last one succeeded
};

void upgrade_init(struct upgrade *upgrade, struct daemon *daemon);

// `caller`, unless NULL, gets its reply when the upgrade has ended, perhaps from the new program.
void upgrade_ask(struct upgrade *upgrade, struct request *caller);

// Ends the one that is under way, if any, as a failure.
void upgrade_call_off(struct upgrade *upgrade, const char *reason);

// Counts and logs a failure, and tells the callers.
void upgrade_note_failure(struct upgrade *upgrade, const char *reason);

void upgrade_free(struct upgrade *upgrade);
