// What a new program needs to exec the old one again.
#pragma once

#include "spliced/proxy/observe/access_log.h"

// Works even if the file is gone from the disk.
#define OWN_PROGRAM "/proc/self/exe"

struct rollback {
    int program_fd; // -1 without /proc, and then no rollback is possible
    int conf_fd;    // the conf in force, printed; -1 if --listen and --to are used instead
};

#define ROLLBACK_NONE ((struct rollback){-1, -1})

// `conf` may be NULL. Call rollback_close even if this fails.
int rollback_open(struct rollback *rollback, const struct conf *conf, struct failure *failure);
void rollback_close(struct rollback *rollback);

// The settings of the old conf that relaying needs until the new conf is loaded.
struct former_settings {
    enum log_level log_level;
    uint64_t pipe_size;
    enum log_format log_format;
    struct syslog_target log_target;
    struct access_log_settings access_log;
};

// Searches the printed conf for the settings, because loading it would read every file that it
// names. Returns 0 or a negative errno.
int rollback_read_settings(const struct rollback *rollback, struct former_settings *settings);
