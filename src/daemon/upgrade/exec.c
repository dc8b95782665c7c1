// The exec of a new program, and that of the old one if the new one cannot start.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "daemon/system/privileges.h"
#include "daemon/upgrade/after_exec.h"
#include "spliced/base/descriptors.h"
#include "spliced/upgrade/handover.h"
#include "spliced/upgrade/restore.h"

#define DESCRIPTORS_VARIABLE "SPLICED_UPGRADE"
#define FAILURE_VARIABLE "SPLICED_UPGRADE_FAILURE"
#define LONGEST_FAILURE (8 * KIB)

static int name_descriptors(int state_fd, const struct rollback *rollback)
{
    int fds[] = {state_fd, rollback->program_fd, rollback->conf_fd};
    for (size_t i = 0; i < ARRAY_LENGTH(fds); i++)
        if (fds[i] >= 0 && fcntl(fds[i], F_SETFD, 0) < 0)
            return -errno;
    char numbers[48];
    snprintf(numbers, sizeof(numbers), "%d,%d,%d", fds[0], fds[1], fds[2]);
    return setenv(DESCRIPTORS_VARIABLE, numbers, 1) < 0 ? -errno : 0;
}

int exec_program(const char *program, char **argv, int state_fd, const struct rollback *rollback)
{
    int result = name_descriptors(state_fd, rollback);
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

bool after_exec_begin(struct after_exec *after_exec, const struct options *options)
{
    const char *numbers = getenv(DESCRIPTORS_VARIABLE);
    if (!numbers)
        return false;
    const char *failure = getenv(FAILURE_VARIABLE);
    *after_exec = (struct after_exec){
        .options = options, .failure = failure ? strdup(failure) : NULL, .access_log_fd = -1};
    after_exec->state_fd = take_number(&numbers);
    after_exec->rollback.program_fd = take_number(&numbers);
    after_exec->rollback.conf_fd = take_number(&numbers);
    if (failure)
        close_fd(&after_exec->rollback.program_fd);
    unsetenv(DESCRIPTORS_VARIABLE);
    unsetenv(FAILURE_VARIABLE);
    return true;
}

void after_exec_run_old_program(struct after_exec *after_exec, const char *reason)
{
    if (after_exec->rollback.program_fd < 0)
        return;
    char words[LONGEST_FAILURE];
    snprintf(words, sizeof(words), "the new program could not start: %s", reason);
    line_writer_pause(log_writer(), clock_now() + SECOND);
    if (after_exec->saved.conf.user)
        privileges_keep_on_exec(&after_exec->saved.conf, true);
    if (setenv(FAILURE_VARIABLE, words, 1) == 0 &&
        name_descriptors(after_exec->state_fd, &after_exec->rollback) == 0)
        fexecve(after_exec->rollback.program_fd, after_exec->options->argv, environ);
    int error = errno;
    unsetenv(DESCRIPTORS_VARIABLE);
    unsetenv(FAILURE_VARIABLE);
    line_writer_resume(log_writer());
    log_error("cannot go back to the old program: %s", error_text(error));
}

static void save_start(struct after_exec *after_exec, nanoseconds paused_at,
                       struct state_codec *codec)
{
    handover_save_start(&after_exec->daemon->proxy, codec);
    saved_daemon_save(after_exec->daemon, &after_exec->saved.conf, paused_at, codec);
}

struct rollback_trial {
    struct dry_run dry_run;
    struct text reason;
    bool is_ready;
};

static void wait_for_dry_run(void *argument)
{
    struct rollback_trial *run = argument;
    run->is_ready = dry_run_wait_until_ready(&run->dry_run, &run->reason);
}

// What made the new conf fail, such as a file that has gone, may be in the old one too. And an old
// program that cannot load its conf may exit, with every connection.
static bool old_conf_loads(struct after_exec *after_exec)
{
    const struct rollback *rollback = &after_exec->rollback;
    if (rollback->conf_fd < 0)
        return true;
    AUTO_TEXT struct text state = {0};
    struct state_codec codec = {.out = &state};
    save_start(after_exec, 0, &codec);
    handover_save_end(&codec);
    // Beyond the numbers that the child is given.
    AUTO_CLOSE int program_fd = fcntl(rollback->program_fd, F_DUPFD_CLOEXEC, 5);
    if (state.failed || program_fd < 0)
        return false;
    char program[32];
    snprintf(program, sizeof(program), "/proc/self/fd/%d", program_fd);
    char *argv[] = {after_exec->options->argv[0], "-c", "/proc/self/fd/4", NULL};
    struct rollback_trial run = {0};
    struct failure failure;
    dry_run_init(&run.dry_run, after_exec->daemon->loop, NULL);
    if (dry_run_start(&run.dry_run, program, argv, (struct bytes){state.data, state.length},
                      rollback->conf_fd, &failure) == 0)
        after_exec_run_job(after_exec, wait_for_dry_run, &run);
    dry_run_end(&run.dry_run);
    text_free(&run.reason);
    return run.is_ready;
}

// Bytes have moved since the state was read, so the old program needs a new one.
static int save_again(struct after_exec *after_exec, struct handover *handover,
                      struct failure *failure)
{
    nanoseconds paused_at = clock_now();
    int result = handover_pause(handover, failure);
    if (result < 0)
        return result;
    AUTO_TEXT struct text state = {0};
    AUTO_TEXT struct text descriptors = {0};
    struct state_codec codec = {.out = &state, .descriptors = &descriptors};
    save_start(after_exec, paused_at, &codec);
    handover_save(handover, false, &codec);
    restore_save_deferred(&after_exec->restore, &codec);
    handover_save_end(&codec);
    result =
        state.failed || descriptors.failed
            ? -ENOMEM
            : memory_file_write(after_exec->state_fd, (struct bytes){state.data, state.length});
    if (result == 0)
        result = descriptors_keep_on_exec(&descriptors);
    return result < 0
               ? failure_set(failure, result, "cannot write the state: %s", error_text(result))
               : 0;
}

int after_exec_roll_back(struct after_exec *after_exec, const char *reason)
{
    struct daemon *daemon = after_exec->daemon;
    if (after_exec->rollback.program_fd < 0 || !old_conf_loads(after_exec))
        return 0;
    struct handover handover = {.proxy = &daemon->proxy, .finishers = &daemon->upgrade.finishers};
    struct failure failure;
    ev_now_update(daemon->loop);
    if (save_again(after_exec, &handover, &failure) == 0)
        after_exec_run_old_program(after_exec, reason);
    else
        log_error("cannot go back to the old program: %s", failure.message);
    privileges_keep_on_exec(&after_exec->saved.conf, false);
    descriptors_close_all_on_exec();
    return handover_resume(&handover);
}
