// The exec of a new program, and that of the old one if the new one cannot start.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "spliced/base/descriptors.h"
#include "spliced/daemon/privileges.h"
#include "spliced/daemon/succession.h"
#include "spliced/upgrade/adoption.h"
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
    *succession = (struct succession){
        .options = options, .failure = failure ? strdup(failure) : NULL, .access_log_fd = -1};
    succession->state_fd = take_number(&numbers);
    succession->way_back.program_fd = take_number(&numbers);
    succession->way_back.conf_fd = take_number(&numbers);
    if (failure)
        close_fd(&succession->way_back.program_fd);
    unsetenv(DESCRIPTORS_VARIABLE);
    unsetenv(FAILURE_VARIABLE);
    return true;
}

void succession_exec_old(struct succession *succession, const char *reason)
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
    unsetenv(DESCRIPTORS_VARIABLE);
    unsetenv(FAILURE_VARIABLE);
    line_writer_resume(log_writer());
    log_error("cannot go back to the old program: %s", error_text(error));
}

static void save_start(struct succession *succession, nanoseconds paused_at,
                       struct carrier *carrier)
{
    handover_save_start(&succession->daemon->proxy, carrier);
    saved_daemon_save(succession->daemon, &succession->saved.conf, paused_at, carrier);
}

struct way_back_trial {
    struct trial trial;
    struct text reason;
    bool is_ready;
};

static void wait_for_trial(void *argument)
{
    struct way_back_trial *run = argument;
    run->is_ready = trial_wait_until_ready(&run->trial, &run->reason);
}

// What made the new conf fail, such as a file that has gone, may be in the old one too. And an old
// program that cannot load its conf may exit, with every connection.
static bool old_conf_loads(struct succession *succession)
{
    const struct way_back *way_back = &succession->way_back;
    if (way_back->conf_fd < 0)
        return true;
    AUTO_TEXT struct text state = {0};
    struct carrier carrier = {.out = &state};
    save_start(succession, 0, &carrier);
    handover_save_end(&carrier);
    // Beyond the numbers that the child is given.
    AUTO_CLOSE int program_fd = fcntl(way_back->program_fd, F_DUPFD_CLOEXEC, 5);
    if (state.failed || program_fd < 0)
        return false;
    char program[32];
    snprintf(program, sizeof(program), "/proc/self/fd/%d", program_fd);
    char *argv[] = {succession->options->argv[0], "-c", "/proc/self/fd/4", NULL};
    struct way_back_trial run = {0};
    struct failure failure;
    trial_init(&run.trial, succession->daemon->loop, NULL);
    if (trial_start(&run.trial, program, argv, (struct bytes){state.data, state.length},
                    way_back->conf_fd, &failure) == 0)
        succession_run_job(succession, wait_for_trial, &run);
    trial_end(&run.trial);
    text_free(&run.reason);
    return run.is_ready;
}

// Bytes have moved since the state was read, so the old program needs a new one.
static int save_again(struct succession *succession, struct handover *handover,
                      struct failure *failure)
{
    nanoseconds paused_at = clock_now();
    int result = handover_pause(handover, failure);
    if (result < 0)
        return result;
    AUTO_TEXT struct text state = {0};
    AUTO_TEXT struct text descriptors = {0};
    struct carrier carrier = {.out = &state, .descriptors = &descriptors};
    save_start(succession, paused_at, &carrier);
    handover_save(handover, false, &carrier);
    adoption_save_deferred(&succession->restore, &carrier);
    handover_save_end(&carrier);
    result =
        state.failed || descriptors.failed
            ? -ENOMEM
            : memory_file_write(succession->state_fd, (struct bytes){state.data, state.length});
    if (result == 0)
        result = descriptors_pass_on(&descriptors);
    return result < 0
               ? failure_set(failure, result, "cannot write the state: %s", error_text(result))
               : 0;
}

int succession_go_back(struct succession *succession, const char *reason)
{
    struct daemon *daemon = succession->daemon;
    if (succession->way_back.program_fd < 0 || !old_conf_loads(succession))
        return 0;
    struct handover handover = {.proxy = &daemon->proxy, .finishers = &daemon->upgrade.finishers};
    struct failure failure;
    ev_now_update(daemon->loop);
    if (save_again(succession, &handover, &failure) == 0)
        succession_exec_old(succession, reason);
    else
        log_error("cannot go back to the old program: %s", failure.message);
    privileges_pass_on(&succession->saved.conf, false);
    descriptors_seal_all();
    return handover_resume(&handover);
}
