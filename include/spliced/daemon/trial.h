// Before an upgrade, a child runs the new program with the daemon's own arguments and
// --upgrade-trial. It loads the conf, compares it with the start of the state on descriptor 3, and
// says `ready`. When its input ends it reads the whole state there, says `leave ID` for each
// connection that it could not take, and then `accepted`.
#pragma once

#include <ev.h>

#include "spliced/base/text.h"
#include "spliced/daemon/options.h"

struct trial {
    struct ev_loop *loop;
    const char *program;
    pid_t pid; // 0 unless it is running
    int state_fd, errors_fd;
    ev_io output;
    ev_child exit;
    struct text said;
    // `reason` is NULL once it is ready. With one, the trial is over, and that may come later too.
    void (*on_news)(struct trial *trial, const char *reason);
};

void trial_init(struct trial *trial, struct ev_loop *loop,
                void (*on_news)(struct trial *, const char *));

// `extra_fd`, unless it is -1, becomes its descriptor 4.
int trial_start(struct trial *trial, const char *program, char **argv, struct bytes state,
                int extra_fd, struct failure *failure);

// In place of the news, while the loop does not run. Blocks, and may run on any thread.
bool trial_wait_until_ready(struct trial *trial, struct text *reason);

// Once the state is in `state_fd`. Blocks. Adds the ids that it declines, as uint64_t, or else the
// reason.
bool trial_judge(struct trial *trial, struct text *declined, struct text *reason);

// Kills it if need be. Another may then be started.
void trial_end(struct trial *trial);

// The child's side. Drops the keyring, and returns the exit status.
int trial_run(struct keyring *keyring);
