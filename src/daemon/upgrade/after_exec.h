// The new program's side of an upgrade. after_exec.c says how it works.
#pragma once

#include "daemon/upgrade/exec.h"
#include "daemon/upgrade/saved_daemon.h"
#include "spliced/upgrade/records/records.h"

struct after_exec {
    const struct options *options;
    struct exec_inherited inherited;
    struct daemon *daemon;
    struct text text; // the state as it was read
    struct state state;
    struct saved_daemon saved;
    struct restore restore;
    int access_log_fd;  // the old program's, or -1
    size_t connections; // taken over so far
    nanoseconds pause;  // how long the workers did not relay, in total
};

// Whether an upgrade or a rollback started this program. If so, initializes `after_exec`.
bool after_exec_detect(struct after_exec *after_exec, const struct options *options);

// Initializes the daemon's proxy, and returns 0 once a conf is in force. If the start and the
// rollback both fail, logs the reason and returns a negative errno.
int after_exec_start(struct after_exec *after_exec, struct daemon *daemon);

// Execs the old program, with the state file as it is. Returns only if that is not possible.
void after_exec_run_old_program(struct after_exec *after_exec, const char *reason);

void after_exec_free(struct after_exec *after_exec);

// The after_exec*.c files share the rest.

// Starts the workers, and adds the time since `paused_at` to the pause.
int after_exec_start_workers(struct after_exec *after_exec, nanoseconds paused_at);

// Loads and commits the conf while the workers relay. Returns as after_exec_start does.
int after_exec_load_conf(struct after_exec *after_exec);

// Runs `work` on another thread. Polls the finishers and the watchdog until it returns.
int after_exec_run_job(struct after_exec *after_exec, void (*work)(void *), void *argument);

// Rolls back after connections were taken over. Returns only if that is not possible: with 0 if the
// workers still relay, or else with a negative errno.
int after_exec_roll_back(struct after_exec *after_exec, const char *reason);
