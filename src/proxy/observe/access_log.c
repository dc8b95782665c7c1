#include "spliced/proxy/observe/access_log.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "spliced/base/stream.h"

#define CLOSE_TIMEOUT (2 * SECOND)

struct access_log_settings access_log_settings_of(const struct access_log_conf *conf)
{
    if (!conf)
        return (struct access_log_settings){0};
    return (struct access_log_settings){
        conf->format, conf->skips_empty,
        syslog_target_of(conf->target, conf->facility, "spliced-access")};
}

int access_log_open(const struct access_log_conf *conf, struct failure *failure)
{
    struct syslog_target syslog = access_log_settings_of(conf).syslog;
    int fd;
    if (syslog_target_is_set(&syslog)) {
        fd = syslog_open(&syslog);
        return fd < 0 ? failure_set(failure, fd, "cannot open the access log %s: %s", conf->target,
                                    error_text(fd))
                      : fd;
    }
    bool is_stdout = strcmp(conf->target, "stdout") == 0;
    int stream = is_stdout ? STDOUT_FILENO : stream_for_writing(conf->target);
    if (stream >= 0) {
        fd = fcntl(stream, F_DUPFD_CLOEXEC, 0);
    } else if (stream == -EBADF) {
        // If that descriptor is open now, it is one of spliced's own files or a peer's socket.
        return failure_set(failure, -EBADF,
                           "cannot open the access log %s: spliced was not started with that "
                           "descriptor open for writing",
                           conf->target);
    } else {
        // A FIFO that is open for reading too neither waits for a reader nor breaks without one.
        struct stat status;
        bool is_fifo = stat(conf->target, &status) == 0 && S_ISFIFO(status.st_mode);
        fd = open(conf->target,
                  (is_fifo ? O_RDWR : O_WRONLY) | O_APPEND | O_CREAT | O_NOCTTY | O_CLOEXEC, 0640);
    }
    if (fd < 0)
        return failure_set(failure, -errno, "cannot open the access log %s: %s", conf->target,
                           error_text(-errno));
    return fd;
}

int access_log_prepare(struct access_log *log, int fd)
{
    if (log->writer || fd < 0)
        return 0;
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return copy < 0 ? -errno : line_writer_open(copy, "access-log", &log->writer);
}

void access_log_switch(struct access_log *log, int fd, const struct access_log_settings *settings)
{
    bool was_on = log->is_on;
    log->is_on &= fd >= 0;
    // When the log is turned off, close its file, so that deleting the file frees the space.
    int next = fd < 0 && was_on ? open("/dev/null", O_WRONLY | O_CLOEXEC) : fd;
    if (next >= 0)
        line_writer_switch_to(log->writer, next, &settings->syslog);
    log->format = settings->format;
    log->skips_empty = settings->skips_empty;
    log->is_on = fd >= 0;
}

void access_log_append(struct access_log *log, const struct text *line)
{
    int error = line_writer_error(log->writer);
    if (line->failed)
        line_writer_count_drops(log->writer, 1);
    else if (line_writer_append(log->writer, line->data, line->length) < 0)
        log_limited(&log->drop_log, LOG_LEVEL_WARN,
                    "access log: dropping lines, since its reader or disk does not keep up");
    else if (error)
        log_limited(&log->drop_log, LOG_LEVEL_WARN, "access log: dropped lines: %s",
                    error_text(error));
}

uint64_t access_log_dropped_lines(const struct access_log *log)
{
    return log->writer ? line_writer_dropped(log->writer) : 0;
}

void access_log_close(struct access_log *log)
{
    line_writer_close(log->writer, CLOSE_TIMEOUT);
}
