#include "daemon/upgrade/rollback.h"

#include <errno.h>
#include <fcntl.h>

#include "daemon/change.h"
#include "spliced/base/descriptors.h"
#include "spliced/base/units.h"

int rollback_open(struct rollback *rollback, const struct conf *conf, struct failure *failure)
{
    *rollback = (struct rollback){open(OWN_PROGRAM, O_PATH | O_CLOEXEC), -1};
    // Without /proc, upgrade without a rollback. A lack of descriptors or memory is an error.
    int result = rollback->program_fd < 0 && error_is_our_shortage(-errno) ? -errno : 0;
    if (result == 0 && conf) {
        AUTO_TEXT struct text printed = {0};
        conf_print(conf, true, &printed);
        result = printed.failed ? -ENOMEM
                                : memory_file_new("spliced-conf",
                                                  (struct bytes){printed.data, printed.length});
        rollback->conf_fd = MAX(result, -1);
    }
    return result < 0
               ? failure_set(failure, result, "cannot prepare a rollback: %s", error_text(result))
               : 0;
}

// The rest of `line` if it begins with `start`, or else NULL.
static const char *skip_prefix(const char *line, const char *start)
{
    return strncmp(line, start, strlen(start)) == 0 ? line + strlen(start) : NULL;
}

// Reads what follows `log` or `access-log`. A quoted path may be split into words here, but format=
// is always printed, and the other options come after it.
static struct access_log_conf read_log_words(char *words)
{
    char *target = strsep(&words, " ");
    struct access_log_conf log = {.target = target};
    if (target[0] == '"') {
        char *unquoted = target + 1;
        log.target = strsep(&unquoted, "\"");
    }
    for (const char *word; (word = strsep(&words, " "));) {
        const char *value = skip_prefix(word, "format=");
        if (value)
            log = (struct access_log_conf){.target = log.target,
                                           .format = strcmp(value, "json") == 0 ? ACCESS_JSON
                                                                                : ACCESS_TEXT};
        value = skip_prefix(word, "facility=");
        for (unsigned i = 0; value && syslog_facility_words[i]; i++)
            if (strcmp(value, syslog_facility_words[i]) == 0)
                log.facility = i;
        log.skips_empty |= strcmp(word, "skip-empty") == 0;
    }
    return log;
}

static void read_setting(char *line, struct former_settings *settings)
{
    static const char *const levels[] = {[LOG_LEVEL_ERROR] = "error",
                                         [LOG_LEVEL_WARN] = "warn",
                                         [LOG_LEVEL_INFO] = "info",
                                         [LOG_LEVEL_DEBUG] = "debug"};
    const char *value = skip_prefix(line, "log-level ");
    for (size_t i = 0; value && i < ARRAY_LENGTH(levels); i++)
        if (strcmp(value, levels[i]) == 0)
            settings->log_level = (enum log_level)i;
    uint64_t size;
    if ((value = skip_prefix(line, "pipe-size ")) && size_parse(value, &size) == 0 && size > 0)
        settings->pipe_size = size;
    if (skip_prefix(line, "access-log ")) {
        struct access_log_conf log = read_log_words(line + strlen("access-log "));
        settings->access_log = access_log_settings_of(&log);
    } else if (skip_prefix(line, "log ")) {
        struct access_log_conf log = read_log_words(line + strlen("log "));
        settings->log_format = log.format == ACCESS_JSON ? LOG_FORMAT_JSON : LOG_FORMAT_TEXT;
        settings->log_target =
            change_log_target(&(struct log_conf){.target = log.target, .facility = log.facility});
    }
}

int rollback_read_settings(const struct rollback *rollback, struct former_settings *settings)
{
    *settings = (struct former_settings){.log_level = LOG_LEVEL_INFO, .pipe_size = MIB};
    AUTO_TEXT struct text printed = {0};
    int result = rollback->conf_fd < 0 ? 0 : memory_file_read(rollback->conf_fd, &printed);
    char *rest = result == 0 ? printed.data : NULL;
    // A printed conf has one directive on each line, and indents those of blocks.
    for (char *line; (line = strsep(&rest, "\n"));)
        read_setting(line, settings);
    return result;
}

void rollback_close(struct rollback *rollback)
{
    close_fd(&rollback->program_fd);
    close_fd(&rollback->conf_fd);
}
