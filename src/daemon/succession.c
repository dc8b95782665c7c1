#include "spliced/daemon/succession.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "spliced/base/descriptors.h"
#include "spliced/daemon/check_warnings.h"
#include "spliced/daemon/control.h"
#include "spliced/daemon/privileges.h"
#include "spliced/upgrade/handover.h"

#define DESCRIPTORS_VARIABLE "SPLICED_UPGRADE"
#define FAILURE_VARIABLE "SPLICED_UPGRADE_FAILURE"
#define LONGEST_FAILURE (8 * KIB)

static int name_descriptors(int state_fd, const struct way_back *way_back)
{
    int fds[] = {state_fd, way_back->program_fd, way_back->conf_fd};
    for (size_t i = 0; i < ARRAY_LENGTH(fds); i++)
        if (fds[i] >= 0 && fcntl(fds[i], F_SETFD, 0) < 0)
            return -errno;
    char numbers[48];
    snprintf(numbers, sizeof(numbers), "%d,%d,%d", fds[0], fds[1], fds[2]);
    return setenv(DESCRIPTORS_VARIABLE, numbers, 1) < 0 ? -errno : 0;
}

int succession_exec(const char *program, char **argv, int state_fd, const struct way_back *way_back)
{
    int result = name_descriptors(state_fd, way_back);
    if (result == 0 && execv(program, argv) < 0)
        result = -errno;
    unsetenv(DESCRIPTORS_VARIABLE);
    return result;
}

static int take_number(const char **list)
{
    char *end;
    long number = strtol(*list, &end, 10);
    *list = *end ? end + 1 : end;
    return number > STDERR_FILENO && number <= INT32_MAX ? (int)number : -1;
}

bool succession_begin(struct succession *succession, const struct options *options)
{
    const char *numbers = getenv(DESCRIPTORS_VARIABLE);
    if (!numbers)
        return false;
    const char *failure = getenv(FAILURE_VARIABLE);
    *succession =
        (struct succession){.options = options, .failure = failure ? strdup(failure) : NULL};
    succession->state_fd = take_number(&numbers);
    succession->way_back.program_fd = take_number(&numbers);
    succession->way_back.conf_fd = take_number(&numbers);
    if (failure)
        close_fd(&succession->way_back.program_fd);
    unsetenv(DESCRIPTORS_VARIABLE);
    unsetenv(FAILURE_VARIABLE);
    return true;
}

struct keyring *succession_load_conf(struct succession *succession, struct text *report)
{
    AUTO_TEXT struct text printed = {0};
    bool has_come_back = succession->failure && succession->way_back.conf_fd >= 0 &&
                         memory_file_read(succession->way_back.conf_fd, &printed) == 0;
    return options_load_instead(succession->options, has_come_back ? &printed : NULL, report);
}

void succession_give_up(struct succession *succession, const char *reason)
{
    if (succession->way_back.program_fd < 0)
        return;
    char words[LONGEST_FAILURE];
    snprintf(words, sizeof(words), "the new program could not start: %s", reason);
    line_writer_pause(log_writer(), clock_now() + SECOND);
    if (succession->saved.conf.user)
        privileges_pass_on(&succession->saved.conf, true);
    if (setenv(FAILURE_VARIABLE, words, 1) == 0 &&
        name_descriptors(succession->state_fd, &succession->way_back) == 0)
        fexecve(succession->way_back.program_fd, succession->options->argv, environ);
    int error = errno;
    line_writer_resume(log_writer());
    log_error("cannot go back to the old program: %s", error_text(error));
}

int succession_read(struct succession *succession, unsigned *workers, struct failure *failure)
{
    struct text *text = &succession->text;
    int result = memory_file_read(succession->state_fd, text);
    if (result < 0)
        return failure_set(failure, result, "cannot read the state: %s", error_text(result));
    if ((result = state_parse(text->data, text->length, &succession->state, failure)) < 0 ||
        (result = handover_open(&succession->state, workers, failure)) < 0)
        return result;
    return saved_daemon_load(&succession->state, &succession->saved, failure);
}

int succession_restore(struct succession *succession, struct change *change)
{
    struct daemon *daemon = change->daemon;
    struct failure *failure = &change->failure;
    unsigned workers = daemon->proxy.worker_count;
    change->former = &succession->saved.conf;
    // Before any thread inherits that.
    privileges_pass_on(change->former, false);
    change->former_access_log_fd =
        saved_daemon_take(&succession->state, "access_log", &(size_t){0});
    succession->restore = (struct restore){.proxy = &daemon->proxy,
                                           .finishers = &daemon->upgrade.finishers,
                                           .state = &succession->state,
                                           .workers = workers,
                                           .failure = failure};
    int result = change_check_needs_no_restart(change->former, workers, change->conf, failure);
    if (result == 0)
        result = saved_daemon_adopt_sockets(daemon, &succession->state, failure);
    return result < 0 ? result : handover_load(&succession->restore);
}

static void restore_counts(const struct succession *succession, struct daemon *daemon)
{
    const struct saved_daemon *saved = &succession->saved;
    daemon->started_at = MIN(saved->started_at, clock_now());
    daemon->started_at_wall = saved->started_at_wall;
    daemon->reload.successes = saved->reloads;
    daemon->reload.failures = saved->failed_reloads;
    daemon->upgrade.successes = saved->upgrades;
    daemon->upgrade.failures = saved->failed_upgrades;
    // A new program has just read the conf on disk, and taken it.
    if (saved->reload_error && succession->failure)
        text_add(&daemon->reload.last_error, saved->reload_error);
    line_writer_count_drops(log_writer(), saved->dropped_log_lines);
    if (daemon->proxy.access_log.writer)
        line_writer_count_drops(daemon->proxy.access_log.writer, saved->dropped_access_lines);
}

size_t succession_complete(struct succession *succession, struct daemon *daemon)
{
    const char *program = succession->saved.program;
    way_back_close(&succession->way_back);
    close_fd(&succession->state_fd);
    descriptors_seal_all();
    restore_counts(succession, daemon);
    // After the way back, the kernel knows the program only by a descriptor.
    char *copy = program ? strdup(program) : NULL;
    if (copy) {
        free(daemon->upgrade.program);
        daemon->upgrade.program = copy;
        prctl(PR_SET_NAME, basename(program), 0L, 0L, 0L);
    }
    // The trial, and the programs of checks, may have ended before anyone listened.
    ev_feed_signal(SIGCHLD);
    return handover_complete(&succession->restore);
}

void succession_announce(struct succession *succession, struct daemon *daemon, size_t connections)
{
    struct upgrade *upgrade = &daemon->upgrade;
    // Each first tells epoll of its sockets, which is a good part of the pause.
    proxy_hear_from_workers(&daemon->proxy);
    nanoseconds pause = MAX(clock_now() - succession->saved.paused_at, 0);
    size_t at = 0;
    for (int fd; (fd = saved_daemon_take(&succession->state, "caller", &at)) >= 0;) {
        struct request *caller = request_adopt(&daemon->control, fd);
        if (caller)
            list_append(&upgrade->callers, &caller->waiting);
    }
    handover_close_rest(&succession->state);
    if (succession->failure) {
        upgrade_note_failure(upgrade, succession->failure);
        return;
    }
    upgrade->successes++;
    log_always(LOG_LEVEL_INFO,
               "upgraded: spliced %s to " SPLICED_VERSION ", connections=%zu pause=%.1fms",
               succession->saved.version, connections, to_seconds(pause) * 1000);
    json_t *reply = json_pack("{sbss}", "upgraded", true, "version", SPLICED_VERSION);
    reply = json_with(reply, "connections", json_count(connections));
    check_warnings_reply(daemon, &upgrade->callers,
                         json_with(reply, "pause_seconds", json_seconds(pause)));
}

void succession_free(struct succession *succession)
{
    state_free(&succession->state);
    // It may hold keys.
    if (succession->text.data)
        explicit_bzero(succession->text.data, succession->text.length);
    text_free(&succession->text);
    free(succession->failure);
    succession->failure = NULL;
}
