// Opens the access log and the captures again, after a tool such as logrotate has moved them.
#pragma once

#include "spliced/base/job.h"
#include "spliced/conf/conf.h"

// Starts zeroed, except for `daemon`.
struct reopen {
    struct daemon *daemon;
    struct job job;
    const struct conf *conf; // held while the job runs
    int fd;
    struct failure failure;
    bool is_asked_again; // while the job runs
    bool was_asked;      // since the last reload began
};

void reopen_ask(struct reopen *reopen);

// Returns -ETIMEDOUT if the thread that opens the log is stuck.
int reopen_free(struct reopen *reopen);
