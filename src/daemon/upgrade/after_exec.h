// How a program starts that an upgrade has put in place of another. It relays the connections that
// it was handed first, and loads its conf while new clients wait in the kernel. If it cannot, it
// execs the old program again, which goes on under the conf that it had.
#pragma once

#include "daemon/upgrade/saved_daemon.h"
#include "spliced/upgrade/records/records.h"

// Returns only with a negative errno.
int exec_program(const char *program, char **argv, int state_fd, const struct rollback *rollback);

struct after_exec {
    const struct options *options;
    int state_fd;
    struct rollback rollback;
    char *failure; // why the new program gave up, if this is the old one come back

    struct daemon *daemon;
    struct text text;
    struct state state;
    struct saved_daemon saved;
    struct restore restore;
    int access_log_fd; // the old program's, or -1
    size_t connections;
    nanoseconds pause; // for which no byte has moved
};

// Whether this is one. The environment tells.
bool after_exec_begin(struct after_exec *after_exec, const struct options *options);

// Initializes the daemon's proxy, and returns once a conf is in force; or with a negative errno,
// which it has logged, if there is no way back either.
int after_exec_run(struct after_exec *after_exec, struct daemon *daemon);

// With the state as it is in its file. Returns only if there is no way back.
void after_exec_run_old_program(struct after_exec *after_exec, const char *reason);

void after_exec_free(struct after_exec *after_exec);

// The rest is for the succession's own use.

// Ends a pause that began at that time.
int after_exec_start_workers(struct after_exec *after_exec, nanoseconds paused_at);

// While the workers relay. Returns as after_exec_run does.
int after_exec_load_conf(struct after_exec *after_exec);

// Runs `work` on another thread, and follows the finishers until it returns.
int after_exec_run_job(struct after_exec *after_exec, void (*work)(void *), void *argument);

// Once connections have been taken over. Returns only if there is no way back: 0 if the workers
// relay on, or else a negative errno.
int after_exec_roll_back(struct after_exec *after_exec, const char *reason);
