// The rollback: a new program that cannot start execs the old program again.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "daemon/system/privileges.h"
#include "daemon/upgrade/after_exec.h"
#include "daemon/upgrade/dry_run.h"
#include "spliced/base/descriptors.h"
#include "spliced/upgrade/handover.h"
#include "spliced/upgrade/restore.h"

void after_exec_run_old_program(struct after_exec *after_exec, const char *reason)
{
    if (after_exec->inherited.rollback.program_fd < 0)
        return;
    line_writer_pause(log_writer(), clock_now() + SECOND);
    if (after_exec->saved.conf.user)
        privileges_keep_on_exec(&after_exec->saved.conf, true);
    int error = exec_old_program(after_exec->options->argv, &after_exec->inherited, reason);
    line_writer_resume(log_writer());
    log_error("cannot go back to the old program: %s", error_text(error));
}

static void save_start(struct after_exec *after_exec, nanoseconds paused_at,
                       struct state_codec *codec)
{
    handover_save_start(&after_exec->daemon->proxy, codec);
    saved_daemon_save(after_exec->daemon, &after_exec->saved.conf, paused_at, codec);
}

struct waited_dry_run {
    struct dry_run dry_run;
    struct text reason;
    bool is_ready;
};

static void wait_for_dry_run(void *argument)
{
    struct waited_dry_run *run = argument;
    run->is_ready = dry_run_wait_until_ready(&run->dry_run, &run->reason) == 0;
}

// The cause of the new conf's failure, such as a missing file, may break the old conf too. An old
// program that cannot load its conf may exit, and every connection would be lost.
static bool old_conf_loads(struct after_exec *after_exec)
{
    const struct rollback *rollback = &after_exec->inherited.rollback;
    if (rollback->conf_fd < 0)
        return true;
    AUTO_TEXT struct text state = {0};
    struct state_codec codec = {.out = &state};
    save_start(after_exec, 0, &codec);
    handover_save_end(&codec);
    // The child gets descriptors 0 to 4, so this one needs a higher number.
    AUTO_CLOSE int program_fd = fcntl(rollback->program_fd, F_DUPFD_CLOEXEC, 5);
    if (state.failed || program_fd < 0)
        return false;
    char program[32];
    snprintf(program, sizeof(program), "/proc/self/fd/%d", program_fd);
    char *argv[] = {after_exec->options->argv[0], "-c", "/proc/self/fd/4", NULL};
    struct waited_dry_run run = {0};
    struct failure failure;
    dry_run_init(&run.dry_run, after_exec->daemon->loop, NULL);
    if (dry_run_start(&run.dry_run, program, argv, (struct bytes){state.data, state.length},
                      rollback->conf_fd, &failure) == 0)
        after_exec_run_job(after_exec, wait_for_dry_run, &run);
    dry_run_end(&run.dry_run);
    text_free(&run.reason);
    return run.is_ready;
}

// Bytes have been relayed since the state was read, so the old program needs a fresh state.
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
    result = state.failed || descriptors.failed
                 ? -ENOMEM
                 : memory_file_write(after_exec->inherited.state_fd,
                                     (struct bytes){state.data, state.length});
    if (result == 0)
        result = descriptors_keep_on_exec(&descriptors);
    return result < 0
               ? failure_set(failure, result, "cannot write the state: %s", error_text(result))
               : 0;
}

int after_exec_roll_back(struct after_exec *after_exec, const char *reason)
{
    struct daemon *daemon = after_exec->daemon;
    if (after_exec->inherited.rollback.program_fd < 0 || !old_conf_loads(after_exec))
        return 0;
    struct handover handover = {.proxy = &daemon->proxy, .finishers = &daemon->finishers};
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
