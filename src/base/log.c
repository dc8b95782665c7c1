#include "spliced/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "spliced/base/line_writer.h"
#include "spliced/base/secrets.h"
#include "spliced/base/units.h"

#define MESSAGE_SIZE 1024
#define QUIET_PERIOD (10 * SECOND)

static const struct {
    const char *word;
    int syslog_priority;
} levels[] = {
    [LOG_LEVEL_ERROR] = {"error", 3},
    [LOG_LEVEL_WARN] = {"warn", 4},
    [LOG_LEVEL_INFO] = {"info", 6},
    [LOG_LEVEL_DEBUG] = {"debug", 7},
};

static _Atomic enum log_level shown_level = LOG_LEVEL_INFO;
static struct line_writer *writer;
static bool is_journal;

// systemd names the journal's socket in the environment. The journal records the time and the level
// itself, so its lines have another format.
static bool stderr_is_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    if (!stream || fstat(STDERR_FILENO, &status) < 0)
        return false;
    char own[48];
    snprintf(own, sizeof(own), "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    return strcmp(own, stream) == 0;
}

void log_init(enum log_level level)
{
    is_journal = stderr_is_journal();
    shown_level = level;
}

int log_start(void)
{
    int fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    return fd < 0 ? -errno : line_writer_open(fd, "log", &writer);
}

void log_stop(void)
{
    line_writer_close(writer, SECOND);
    writer = NULL;
}

void log_set_level(enum log_level level)
{
    shown_level = level;
}

bool log_shows(enum log_level level)
{
    return level <= atomic_load_explicit(&shown_level, memory_order_relaxed);
}

struct line_writer *log_writer(void)
{
    return writer;
}

uint64_t log_dropped_lines(void)
{
    return writer ? line_writer_dropped(writer) : 0;
}

__attribute__((format(printf, 3, 0))) static void emit(enum log_level level, unsigned suppressed,
                                                       const char *format, va_list arguments)
{
    int saved_errno = errno;
    char plain[MESSAGE_SIZE];
    vsnprintf(plain, sizeof(plain), format, arguments);
    AUTO_TEXT struct text scratch = {0};
    const char *message = secrets_mask(plain, &scratch);

    char line[MESSAGE_SIZE * 4 + 128];
    char *end = line;
    if (is_journal)
        end += sprintf(end, "<%d>", levels[level].syslog_priority);
    else
        end += sprintf(end, "%s %s: ", time_text(clock_wall()).text, levels[level].word);
    for (const char *at = message; *at && at < message + MESSAGE_SIZE; at++) {
        if ((uint8_t)*at < ' ' || *at == 0x7f)
            end += sprintf(end, "\\x%02x", (unsigned)*at);
        else
            *end++ = *at;
    }
    if (suppressed)
        end += sprintf(end, " (and %u more since the last such line)", suppressed);
    *end++ = '\n';

    if (writer)
        line_writer_append(writer, line, (size_t)(end - line));
    else
        fwrite(line, 1, (size_t)(end - line), stderr);
    errno = saved_errno;
}

void log_always(enum log_level level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    emit(level, 0, format, arguments);
    va_end(arguments);
}

void log_limited(struct log_limit *limit, enum log_level level, const char *format, ...)
{
    if (!log_shows(level))
        return;
    nanoseconds now = clock_now();
    nanoseconds quiet_until = limit->quiet_until;
    if (now < quiet_until ||
        !atomic_compare_exchange_strong(&limit->quiet_until, &quiet_until, now + QUIET_PERIOD)) {
        limit->suppressed++;
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    emit(level, atomic_exchange(&limit->suppressed, 0), format, arguments);
    va_end(arguments);
}

void log_lines(enum log_level level, const char *prefix, const char *lines)
{
    while (*lines) {
        size_t length = strcspn(lines, "\n");
        log_at(level, "%s%.*s", prefix, (int)length, lines);
        lines += length + (lines[length] != '\0');
    }
}
