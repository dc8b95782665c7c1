// Before an upgrade, a child runs the new program with the daemon's own arguments and
// --upgrade-trial. It loads the conf, compares it with the start of the state on descriptor 3, and
// says `ready`. When its input ends it reads the whole state there, says `leave ID` for each
// connection that it could not take, and then `accepted`.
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
    struct text said;
    // `reason` is NULL once it is ready. With one, the trial is over, and that may come later too.
    void (*on_news)(struct dry_run *dry_run, const char *reason);
};

void dry_run_init(struct dry_run *dry_run, struct ev_loop *loop,
                  void (*on_news)(struct dry_run *, const char *));

// `extra_fd`, unless it is -1, becomes its descriptor 4.
int dry_run_start(struct dry_run *dry_run, const char *program, char **argv, struct bytes state,
                  int extra_fd, struct failure *failure);

// In place of the news, while the loop does not run. Blocks, and may run on any thread.
bool dry_run_wait_until_ready(struct dry_run *dry_run, struct text *reason);

// Once the state is in `state_fd`. Blocks. Adds the ids that it declines, as uint64_t, or else the
// reason.
bool dry_run_judge(struct dry_run *dry_run, struct text *declined, struct text *reason);

// Kills it if need be. Another may then be started.
void dry_run_end(struct dry_run *dry_run);

// The child's side. Drops the keyring, and returns the exit status.
int dry_run_run(struct loaded_conf *loaded_conf);
