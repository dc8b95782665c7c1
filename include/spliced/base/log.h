// The diagnostic log, on stderr or to syslog. A message is one line: `TIME LEVEL: MESSAGE` with
// control bytes escaped, or a JSON object. Values given to secrets_add are masked.
// Between log_start and log_stop a call never waits for the log's reader.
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

enum log_format {
    LOG_FORMAT_TEXT,
    LOG_FORMAT_JSON,
};

// A member of an event's JSON object. A text line has only the message.
struct log_field {
    const char *name; // NULL ends a list
    enum {
        LOG_FIELD_WORD,
        LOG_FIELD_TEXT,
        LOG_FIELD_COUNT,
        LOG_FIELD_SECONDS
    } type;
    const char *string; // may be NULL
    int64_t number;
};

// A word is one of spliced's own. A text comes from elsewhere, so secrets in it are masked.
#define LOG_WORD(name, word)                                                                       \
    {                                                                                              \
        name, LOG_FIELD_WORD, word, 0                                                              \
    }
#define LOG_TEXT(name, text)                                                                       \
    {                                                                                              \
        name, LOG_FIELD_TEXT, text, 0                                                              \
    }
#define LOG_COUNT(name, count)                                                                     \
    {                                                                                              \
        name, LOG_FIELD_COUNT, NULL, (int64_t)(count)                                              \
    }
#define LOG_SECONDS(name, duration)                                                                \
    {                                                                                              \
        name, LOG_FIELD_SECONDS, NULL, duration                                                    \
    }
#define LOG_EVENT(event, ...)                                                                      \
    ((const struct log_field[]){LOG_WORD("event", event), __VA_ARGS__, {0}})

// A rate limit of one line in ten seconds. That line says how many were suppressed. Starts zeroed.
struct log_limit {
    _Atomic nanoseconds quiet_until;
    _Atomic unsigned suppressed;
};

void log_init(enum log_level level);
int log_start(void);
void log_stop(void);
void log_set_level(enum log_level level);
void log_set_format(enum log_format format);

// Returns a descriptor for log_switch, or a negative errno. A zeroed target means stderr.
struct syslog_target;
int log_open(const struct syslog_target *target);

// Takes over `fd`. Call it from the main thread, after log_start. A forked child keeps the target.
void log_switch(int fd, const struct syslog_target *target);

// Whether the log goes to syslog now.
bool log_is_syslog(void);

bool log_shows(enum log_level level);
uint64_t log_dropped_lines(void);

// NULL before log_start. After a fork, log_start makes a new writer.
struct line_writer *log_writer(void);

// Writes the line whatever the configured level is.
void log_always(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

// The same, with the fields of a LOG_EVENT.
void log_event_always(enum log_level level, const struct log_field *fields, const char *format, ...)
    PRINTF_LIKE(3);

// Logs `reason` as log_lines does. In JSON it is one event, whose result is "failure".
void log_failed_event(const char *event, const char *prefix, const char *reason);

// For messages that traffic can trigger again and again.
void log_limited(struct log_limit *limit, enum log_level level, const char *format, ...)
    PRINTF_LIKE(3);

// Logs each line of `lines` separately, after `prefix`.
void log_lines(enum log_level level, const char *prefix, const char *lines);

#define log_at(level, ...) (log_shows(level) ? log_always(level, __VA_ARGS__) : (void)0)
#define log_event(level, ...) (log_shows(level) ? log_event_always(level, __VA_ARGS__) : (void)0)
#define log_error(...) log_at(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warn(...) log_at(LOG_LEVEL_WARN, __VA_ARGS__)
#define log_info(...) log_at(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_at(LOG_LEVEL_DEBUG, __VA_ARGS__)
