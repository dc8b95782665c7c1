// The diagnostic log on stderr: `TIME LEVEL: MESSAGE`, one line each, with control bytes escaped.
// Values given to secrets_add are masked.
// Between log_start and log_stop a call never waits for stderr's reader.
#pragma once

#include <stdatomic.h>

#include "spliced/base/basics.h"
#include "spliced/base/clock.h"

enum log_level {
    LOG_LEVEL_ERROR,
    LOG_LEVEL_WARN,
    LOG_LEVEL_INFO,
    LOG_LEVEL_DEBUG,
};

// A rate limit of one line in ten seconds. That line says how many were suppressed. Starts zeroed.
struct log_limit {
    _Atomic nanoseconds quiet_until;
    _Atomic unsigned suppressed;
};

void log_init(enum log_level level);
int log_start(void);
void log_stop(void);
void log_set_level(enum log_level level);
bool log_shows(enum log_level level);
uint64_t log_dropped_lines(void);

// NULL before log_start. After a fork, log_start makes a new writer.
struct line_writer *log_writer(void);

// Writes the line whatever the configured level is.
void log_always(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

// For messages that traffic can trigger again and again.
void log_limited(struct log_limit *limit, enum log_level level, const char *format, ...)
    PRINTF_LIKE(3);

// Logs each line of `lines` separately, after `prefix`.
void log_lines(enum log_level level, const char *prefix, const char *lines);

#define log_at(level, ...) (log_shows(level) ? log_always(level, __VA_ARGS__) : (void)0)
#define log_error(...) log_at(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warn(...) log_at(LOG_LEVEL_WARN, __VA_ARGS__)
#define log_info(...) log_at(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_at(LOG_LEVEL_DEBUG, __VA_ARGS__)
