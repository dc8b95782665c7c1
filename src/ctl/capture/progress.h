// A line on standard error, if that is a terminal, that shows the progress of a long read.
#pragma once

#include "spliced/base/basics.h"
#include "spliced/base/clock.h"

// A zeroed one shows nothing.
struct progress {
    bool is_wanted, is_shown;
    uint64_t total; // 0 if unknown
    nanoseconds due;
};

void progress_start(struct progress *progress, uint64_t total);
void progress_update(struct progress *progress, uint64_t done);

// Call it before writing anything else to the terminal.
void progress_clear(struct progress *progress);
