// Reloads the conf inside the process. Reading files happens on another thread, so the main loop
// keeps serving meanwhile.
#pragma once

#include "daemon/change.h"
#include "spliced/base/job.h"

struct reload {
    struct daemon *daemon;
    bool is_running;
    struct change change;
    struct job job;
    int result;         // of the last step
    struct text report; // the conf's errors and warnings
    struct list callers;

    // Asked for while one runs, which may have read the file too early.
    bool is_asked_again;
    struct list next_callers;

    struct list held_replies; // see check_warnings.h

    uint64_t successes, failures;
    struct text last_error; // empty if the last one succeeded
};

void reload_init(struct reload *reload, struct daemon *daemon);

// `caller`, unless NULL, gets its reply when the reload has ended.
void reload_ask(struct reload *reload, struct request *caller);

// Returns -ETIMEDOUT if the reload's thread is stuck. The caller must then free nothing of the
// daemon.
int reload_free(struct reload *reload);
