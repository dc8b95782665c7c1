// The access log's file or syslog socket, which gets one line for each connection that has ended.
// Writing never waits for the log's reader.
#pragma once

#include "spliced/base/line_writer.h"
#include "spliced/conf/conf.h"

// Starts zeroed.
struct access_log {
    struct line_writer *writer; // made when a conf first needs it, and kept
    _Atomic bool is_on;
    _Atomic enum access_format format;
    _Atomic bool skips_empty;
    struct log_limit drop_log;
};

struct access_log_settings {
    enum access_format format;
    bool skips_empty;
    struct syslog_target syslog;
};

// `conf` may be NULL.
struct access_log_settings access_log_settings_of(const struct access_log_conf *conf);

// Returns a descriptor or a negative errno. May block.
int access_log_open(const struct access_log_conf *conf, struct failure *failure);

// Makes sure that access_log_switch cannot fail.
int access_log_prepare(struct access_log *log, int fd);

// Takes over `fd`. With -1, the log is off.
void access_log_switch(struct access_log *log, int fd, const struct access_log_settings *settings);

// Only while the log is on. A line that cannot be queued is dropped and counted.
void access_log_append(struct access_log *log, const struct text *line);

uint64_t access_log_dropped_lines(const struct access_log *log);
void access_log_close(struct access_log *log);
