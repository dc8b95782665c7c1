// A dry run tests a program before the daemon execs it. A child runs the program with the daemon's
// arguments and --upgrade-trial:
//
//   1. The child loads the conf, and compares it with the start of the state on descriptor 3.
//      It prints `ready`.
//   2. The daemon writes the whole state, and closes the child's input.
//   3. The child reads the state. It prints `leave ID` for each connection that it could not
//      take over, and then `accepted`.
//
// On a failure, the child exits with the reason on standard error.
#pragma once

#include <ev.h>

#include "daemon/options.h"
#include "spliced/base/text.h"

struct dry_run {
    struct ev_loop *loop;
    const char *program;
    pid_t pid; // 0 unless it is running
    int state_fd, errors_fd;
    ev_io output;
    ev_child exit;
    struct text printed; // the child's output so far
    // Called with NULL when the child is ready. Called with a reason when the dry run has failed,
    // which can also happen after it was ready.
    void (*on_result)(struct dry_run *dry_run, const char *reason);
};

void dry_run_init(struct dry_run *dry_run, struct ev_loop *loop,
                  void (*on_result)(struct dry_run *, const char *));

// `extra_fd` becomes the child's descriptor 4, unless it is -1.
int dry_run_start(struct dry_run *dry_run, const char *program, char **argv, struct bytes state,
                  int extra_fd, struct failure *failure);

// Replaces `on_result` while the loop does not run. Blocks, and may run on any thread. Returns 0,
// or a negative errno and adds to `reason`.
int dry_run_wait_until_ready(struct dry_run *dry_run, struct text *reason);

// Call when the whole state is in `state_fd`. Blocks. Adds the ids of the connections that the
// child cannot take to `declined`, as uint64_t. Fails as the function above does.
int dry_run_check_state(struct dry_run *dry_run, struct text *declined, struct text *reason);

// Kills the child if it still runs. Another dry run may then be started.
void dry_run_end(struct dry_run *dry_run);

// The child's side. Releases `loaded_conf`, and returns the exit status.
int dry_run_main(struct loaded_conf *loaded_conf);
