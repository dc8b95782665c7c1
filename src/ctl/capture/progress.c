#include "ctl/capture/progress.h"

#include <stdio.h>

#include "spliced/base/units.h"

#define INTERVAL (250 * MILLISECOND)
#define WIDTH 40

void progress_start(struct progress *progress, uint64_t total)
{
    *progress = (struct progress){
        .is_wanted = isatty(STDERR_FILENO), .total = total, .due = clock_now() + INTERVAL};
}

void progress_update(struct progress *progress, uint64_t done)
{
    if (!progress->is_wanted || clock_now() < progress->due)
        return;
    progress->due = clock_now() + INTERVAL;
    // A job in the background leaves the terminal alone.
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    if (foreground > 0 && foreground != getpgrp())
        return;
    char share[80] = "";
    if (done <= progress->total && progress->total > 0)
        snprintf(share, sizeof(share), " of %s (%u%%)", size_text_rounded(progress->total).text,
                 (unsigned)(done * 100 / progress->total));
    char line[160];
    snprintf(line, sizeof(line), "read %s%s", size_text_rounded(done).text, share);
    fprintf(stderr, "\r%-*s\r", WIDTH, line);
    progress->is_shown = true;
}

void progress_clear(struct progress *progress)
{
    if (progress->is_shown)
        fprintf(stderr, "\r%*s\r", WIDTH, "");
    progress->is_shown = false;
}
