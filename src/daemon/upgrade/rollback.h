// What a new program needs to put the old one back in its place.
#pragma once

#include "spliced/conf/conf.h"

// Works even if the file is gone from the disk.
#define OWN_PROGRAM "/proc/self/exe"

struct rollback {
    int program_fd; // -1 where there is no /proc, and so no way back
    int conf_fd;    // the conf in force, printed; -1 if flags take its place
};

#define ROLLBACK_NONE ((struct rollback){-1, -1})

// `conf` may be NULL. It must be closed after a failure too.
int rollback_open(struct rollback *rollback, const struct conf *conf, struct failure *failure);
void rollback_close(struct rollback *rollback);

// What relaying needs of the old conf until the new one is loaded.
struct former_settings {
    enum log_level log_level;
    uint64_t pipe_size;
    enum access_format access_format;
};

// Picks them out of the printed conf, since loading that would read every file that it names.
// Returns 0 or a negative errno.
int rollback_read_settings(const struct rollback *rollback, struct former_settings *settings);
