// Opens the access log and the captures anew, after a tool such as logrotate has moved them.
#pragma once

#include "spliced/base/job.h"
#include "spliced/conf/conf.h"

// Starts zeroed.
struct reopen {
    struct daemon *daemon;
    struct job job;
    const struct conf *conf;
    int fd;
    struct failure failure;
    bool is_asked_again;
    bool was_asked_in_reload; // which may have opened the moved files, so it asks again at its end
};

void reopen_ask(struct reopen *reopen, struct daemon *daemon);

// Returns -ETIMEDOUT if the thread that opens the log is stuck.
int reopen_free(struct reopen *reopen);
