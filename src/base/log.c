#include "spliced/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "spliced/base/json.h"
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
static _Atomic enum log_format line_format;
static bool is_journal;
static struct syslog_target syslog_target;
static _Atomic bool is_syslog; // for the threads that must not read `syslog_target`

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

int log_open(const struct syslog_target *target)
{
    if (syslog_target_is_set(target))
        return syslog_open(target);
    int fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    return fd < 0 ? -errno : fd;
}

void log_switch(int fd, const struct syslog_target *target)
{
    syslog_target = *target;
    line_writer_switch_to(writer, fd, target);
    is_syslog = syslog_target_is_set(target);
}

bool log_is_syslog(void)
{
    return is_syslog;
}

int log_start(void)
{
    int fd = log_open(&(struct syslog_target){0});
    int result = fd < 0 ? fd : line_writer_open(fd, "log", &writer);
    if (result < 0 || !is_syslog)
        return result;
    if ((fd = log_open(&syslog_target)) < 0)
        return fd;
    line_writer_switch_to(writer, fd, &syslog_target);
    return 0;
}

void log_stop(void)
{
    line_writer_close(writer, SECOND);
    writer = NULL;
    is_syslog = false;
}

void log_set_level(enum log_level level)
{
    shown_level = level;
}

void log_set_format(enum log_format format)
{
    line_format = format;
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

// The journal and syslog record the time and the level themselves.
static bool has_severity_prefix(void)
{
    return is_journal || is_syslog;
}

static void write_line(const char *line, size_t length)
{
    if (writer)
        line_writer_append(writer, line, length);
    else
        fwrite(line, 1, length, stderr);
}

static void write_text(enum log_level level, const char *message, unsigned suppressed)
{
    char line[MESSAGE_SIZE * 4 + 128];
    char *end = line;
    if (has_severity_prefix())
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
    write_line(line, (size_t)(end - line));
}

static json_t *field_json(const struct log_field *field)
{
    if (field->type == LOG_FIELD_COUNT)
        return json_integer(field->number);
    if (field->type == LOG_FIELD_SECONDS)
        return json_seconds(field->number);
    if (field->type == LOG_FIELD_WORD || !field->string)
        return json_text(field->string);
    AUTO_TEXT struct text scratch = {0};
    char cut[MESSAGE_SIZE];
    snprintf(cut, sizeof(cut), "%s", secrets_mask(field->string, &scratch));
    return json_text(cut);
}

static void write_json(enum log_level level, const char *message, unsigned suppressed,
                       const struct log_field *fields)
{
    json_t *object =
        json_pack("{ssss}", "time", time_text(clock_wall()).text, "level", levels[level].word);
    object = json_with(object, "message", json_text(message));
    for (; fields && fields->name; fields++)
        object = json_with(object, fields->name, field_json(fields));
    if (suppressed)
        object = json_with(object, "suppressed", json_count(suppressed));
    AUTO_TEXT struct text line = {0};
    if (has_severity_prefix())
        text_printf(&line, "<%d>", levels[level].syslog_priority);
    text_add_json(&line, object);
    text_add(&line, "\n");
    if (!line.failed)
        write_line(line.data, line.length);
    else if (writer)
        line_writer_count_drops(writer, 1);
}

__attribute__((format(printf, 4, 0))) static void emit(enum log_level level, unsigned suppressed,
                                                       const struct log_field *fields,
                                                       const char *format, va_list arguments)
{
    int saved_errno = errno;
    char plain[MESSAGE_SIZE];
    vsnprintf(plain, sizeof(plain), format, arguments);
    AUTO_TEXT struct text scratch = {0};
    const char *message = secrets_mask(plain, &scratch);
    if (line_format == LOG_FORMAT_JSON)
        write_json(level, message, suppressed, fields);
    else
        write_text(level, message, suppressed);
    errno = saved_errno;
}

void log_always(enum log_level level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    emit(level, 0, NULL, format, arguments);
    va_end(arguments);
}

void log_event_always(enum log_level level, const struct log_field *fields, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    emit(level, 0, fields, format, arguments);
    va_end(arguments);
}

void log_failed_event(const char *event, const char *prefix, const char *reason)
{
    if (line_format == LOG_FORMAT_TEXT)
        log_lines(LOG_LEVEL_ERROR, prefix, reason);
    else
        log_event(LOG_LEVEL_ERROR,
                  LOG_EVENT(event, LOG_WORD("result", "failure"), LOG_TEXT("reason", reason)),
                  "%s%.*s", prefix, (int)strcspn(reason, "\n"), reason);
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
    emit(level, atomic_exchange(&limit->suppressed, 0), NULL, format, arguments);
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
