#include "daemon/upgrade/upgrade.h"

#include <errno.h>

#include "daemon/check_warnings.h"
#include "daemon/control/control.h"
#include "daemon/control/tap.h"
#include "daemon/system/privileges.h"
#include "daemon/upgrade/after_exec.h"
#include "spliced/base/descriptors.h"
#include "spliced/base/file.h"
#include "spliced/base/secrets.h"
#include "spliced/base/timer.h"
#include "spliced/upgrade/handover.h"

#define TIMEOUT (30 * SECOND)
// For a request that has been accepted, to be sent and answered.
#define REQUEST_TIMEOUT SECOND
#define LOOK_PERIOD MILLISECOND

static void quiesce(struct upgrade *upgrade, bool is_on)
{
    struct daemon *daemon = upgrade->daemon;
    if (is_on == (upgrade->quiesced_at != 0))
        return;
    upgrade->quiesced_at = is_on ? clock_now() : 0;
    // A blocked signal outlives the exec. One that was caught and not yet acted on would not.
    daemon_block_signals(is_on);
    request_server_hold(&daemon->control, is_on);
    request_server_hold(&daemon->metrics, is_on);
}

static void stop(struct upgrade *upgrade)
{
    dry_run_end(&upgrade->dry_run);
    dry_run_end(&upgrade->trial_of_rollback);
    rollback_close(&upgrade->rollback);
    ev_timer_stop(upgrade->daemon->loop, &upgrade->look);
    quiesce(upgrade, false);
}

void upgrade_note_failure(struct upgrade *upgrade, const char *reason)
{
    AUTO_TEXT struct text scratch = {0};
    upgrade->failures++;
    text_clear(&upgrade->last_error);
    text_add(&upgrade->last_error, secrets_mask(*reason ? reason : "out of memory", &scratch));
    const char *error = upgrade->last_error.failed ? "out of memory" : upgrade->last_error.data;
    log_lines(LOG_LEVEL_ERROR, "upgrade failed, the old program serves on: ", error);
    list_for_each (struct request, caller, &upgrade->callers, waiting)
        control_refuse(caller, "%s", error);
}

void upgrade_call_off(struct upgrade *upgrade, const char *reason)
{
    if (upgrade->phase == UPGRADE_IDLE)
        return;
    stop(upgrade);
    ev_timer_stop(upgrade->daemon->loop, &upgrade->give_up);
    upgrade->phase = UPGRADE_IDLE;
    upgrade_note_failure(upgrade, reason);
}

// The files that the conf in force names may have changed since it was loaded. An old program that
// came back and then could not start would take every connection with it.
static int try_rollback(struct upgrade *upgrade, struct bytes state, struct failure *failure)
{
    const struct daemon *daemon = upgrade->daemon;
    struct rollback *rollback = &upgrade->rollback;
    int result =
        rollback_open(rollback, daemon->options->conf_path ? daemon_conf(daemon) : NULL, failure);
    if (result < 0 || rollback->program_fd < 0 || rollback->conf_fd < 0)
        return result;
    upgrade->dry_runs_to_come++;
    char *argv[] = {daemon->options->argv[0], "-c", "/proc/self/fd/4", NULL};
    return dry_run_start(&upgrade->trial_of_rollback, OWN_PROGRAM, argv, state, rollback->conf_fd,
                         failure);
}

static int start_dry_runs(struct upgrade *upgrade, struct failure *failure)
{
    struct daemon *daemon = upgrade->daemon;
    AUTO_TEXT struct text start = {0};
    struct state_codec codec = {.out = &start};
    handover_save_start(&daemon->proxy, &codec);
    saved_daemon_save(daemon, daemon_conf(daemon), 0, &codec);
    handover_save_end(&codec);
    if (start.failed)
        return failure_out_of_memory(failure);
    struct bytes state = {start.data, start.length};
    upgrade->dry_runs_to_come = 1;
    int result = dry_run_start(&upgrade->dry_run, upgrade->program, daemon->options->argv, state,
                               -1, failure);
    return result < 0 ? result : try_rollback(upgrade, state, failure);
}

static void begin_dry_run(struct upgrade *upgrade)
{
    struct daemon *daemon = upgrade->daemon;
    struct failure failure;
    stop(upgrade);
    upgrade->phase = UPGRADE_TRYING;
    upgrade->reloads_at_dry_run = daemon->reload.successes;
    if (!upgrade->program) {
        upgrade_call_off(upgrade, "the program's own path is not known");
        return;
    }
    stat(upgrade->program, &upgrade->tried_program);
    if (start_dry_runs(upgrade, &failure) < 0)
        upgrade_call_off(upgrade, failure.message);
}

static bool is_dry_run_stale(const struct upgrade *upgrade)
{
    const struct stat *tried = &upgrade->tried_program;
    struct stat now;
    return upgrade->daemon->reload.successes != upgrade->reloads_at_dry_run ||
           stat(upgrade->program, &now) < 0 || !file_is_same(&now, tried) ||
           now.st_ctim.tv_sec != tried->st_ctim.tv_sec ||
           now.st_ctim.tv_nsec != tried->st_ctim.tv_nsec;
}

struct saved_state {
    struct upgrade *upgrade;
    struct handover handover;
    nanoseconds paused_at;
    struct text descriptors;
    struct failure failure;
    struct text reason; // if it has more to say than the failure
};

static int write_state(struct saved_state *saved_state, bool is_for_dry_run)
{
    struct daemon *daemon = saved_state->upgrade->daemon;
    AUTO_TEXT struct text state = {0};
    struct state_codec codec = {.out = &state, .descriptors = &saved_state->descriptors};
    text_clear(&saved_state->descriptors);
    handover_save_start(saved_state->handover.proxy, &codec);
    saved_daemon_save(daemon, daemon_conf(daemon), saved_state->paused_at, &codec);
    handover_save(&saved_state->handover, is_for_dry_run, &codec);
    handover_save_end(&codec);
    int result = state.failed || saved_state->descriptors.failed
                     ? -ENOMEM
                     : memory_file_write(saved_state->upgrade->dry_run.state_fd,
                                         (struct bytes){state.data, state.length});
    return result < 0 ? failure_set(&saved_state->failure, result, "cannot write the state: %s",
                                    error_text(result))
                      : 0;
}

// Returns only on failure.
static void save_and_exec(struct saved_state *saved_state)
{
    struct upgrade *upgrade = saved_state->upgrade;
    struct daemon *daemon = upgrade->daemon;
    struct handover *handover = &saved_state->handover;
    struct failure *failure = &saved_state->failure;
    AUTO_TEXT struct text declined = {0};
    if (handover_pause(handover, failure) < 0 || write_state(saved_state, true) < 0 ||
        !dry_run_judge(&upgrade->dry_run, &declined, &saved_state->reason))
        return;
    handover_leave(handover, (uint64_t *)(void *)declined.data, declined.length / sizeof(uint64_t));
    if (handover_let_go(handover, failure) < 0 ||
        (handover->is_partly_saved && write_state(saved_state, false) < 0))
        return;
    int result = descriptors_keep_on_exec(&saved_state->descriptors);
    if (result == 0)
        result = privileges_keep_on_exec(daemon_conf(daemon), true);
    if (result == 0)
        result = exec_program(upgrade->program, daemon->options->argv, upgrade->dry_run.state_fd,
                              &upgrade->rollback);
    failure_set(failure, result, "cannot run %s: %s", upgrade->program, error_text(result));
    privileges_keep_on_exec(daemon_conf(daemon), false);
    descriptors_close_all_on_exec();
}

static void hand_over(struct upgrade *upgrade)
{
    struct daemon *daemon = upgrade->daemon;
    struct saved_state saved_state = {
        .upgrade = upgrade,
        .handover = {.proxy = &daemon->proxy, .finishers = &upgrade->finishers}};
    sink_set_close_finishing(&daemon->proxy.sinks);
    saved_state.paused_at = clock_now();
    save_and_exec(&saved_state);
    int result = handover_resume(&saved_state.handover);
    if (result < 0) {
        log_error("cannot start the workers again: %s", error_text(result));
        daemon_give_up(daemon);
    }
    ev_now_update(daemon->loop);
    upgrade_call_off(upgrade, saved_state.reason.length ? saved_state.reason.data
                                                        : saved_state.failure.message);
    text_free(&saved_state.reason);
    text_free(&saved_state.descriptors);
}

static void on_look(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct upgrade *upgrade = CONTAINER_OF(timer, struct upgrade, look);
    struct daemon *daemon = upgrade->daemon;
    timer_restart(loop, timer, LOOK_PERIOD);
    control_stop_taps(&daemon->proxy, "upgrade");
    check_warnings_flush(daemon);
    bool is_busy = daemon->reload.is_running || daemon->reopen.job.is_running ||
                   !list_is_empty(&daemon->proxy.taps);
    bool was_quiesced = upgrade->quiesced_at;
    quiesce(upgrade, !is_busy);
    if (is_busy || !was_quiesced || ev_pending_count(loop) > 0)
        return;
    if (clock_now() - upgrade->quiesced_at < REQUEST_TIMEOUT &&
        (request_server_is_busy(&daemon->control) || request_server_is_busy(&daemon->metrics)))
        return;
    if (is_dry_run_stale(upgrade))
        begin_dry_run(upgrade);
    else
        hand_over(upgrade);
}

static void note_ready(struct upgrade *upgrade)
{
    if (--upgrade->dry_runs_to_come > 0)
        return;
    upgrade->phase = UPGRADE_WAITING;
    timer_restart(upgrade->daemon->loop, &upgrade->look, 0);
}

static void on_dry_run_news(struct dry_run *dry_run, const char *reason)
{
    struct upgrade *upgrade = CONTAINER_OF(dry_run, struct upgrade, dry_run);
    if (reason)
        upgrade_call_off(upgrade, reason);
    else
        note_ready(upgrade);
}

static void on_rollback_news(struct dry_run *dry_run, const char *reason)
{
    struct upgrade *upgrade = CONTAINER_OF(dry_run, struct upgrade, trial_of_rollback);
    if (!reason) {
        dry_run_end(dry_run);
        note_ready(upgrade);
        return;
    }
    AUTO_TEXT struct text words = {0};
    text_printf(&words,
                "the conf in force no longer loads, so there would be no way back; mend it and "
                "reload first (the line numbers are not those of its file)\n%s",
                reason);
    upgrade_call_off(upgrade, text_string(&words));
}

static void on_give_up(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct upgrade *upgrade = CONTAINER_OF(timer, struct upgrade, give_up);
    struct failure failure;
    if (upgrade->phase == UPGRADE_TRYING)
        failure_set(&failure, 0, "%s did not get ready within 30s", upgrade->program);
    else
        failure_set(&failure, 0, "a reload, a reopening of logs or a tap did not end within 30s");
    upgrade_call_off(upgrade, failure.message);
}

void upgrade_ask(struct upgrade *upgrade, struct request *caller)
{
    if (caller)
        list_append(&upgrade->callers, &caller->waiting);
    if (upgrade->daemon->proxy.is_draining) {
        upgrade_note_failure(upgrade, "spliced is shutting down");
    } else if (options_conf_is_piped(upgrade->daemon->options)) {
        upgrade_note_failure(upgrade, PIPED_CONF_REFUSAL);
    } else if (upgrade->phase == UPGRADE_IDLE) {
        log_info("upgrading to %s", upgrade->program ? upgrade->program : "a new program");
        timer_restart(upgrade->daemon->loop, &upgrade->give_up, TIMEOUT);
        begin_dry_run(upgrade);
    }
}

void upgrade_init(struct upgrade *upgrade, struct daemon *daemon)
{
    *upgrade = (struct upgrade){.daemon = daemon, .rollback = ROLLBACK_NONE};
    dry_run_init(&upgrade->dry_run, daemon->loop, on_dry_run_news);
    dry_run_init(&upgrade->trial_of_rollback, daemon->loop, on_rollback_news);
    ev_init(&upgrade->look, on_look);
    ev_init(&upgrade->give_up, on_give_up);
    list_init(&upgrade->callers);
    list_init(&upgrade->finishers);
}

void upgrade_free(struct upgrade *upgrade)
{
    upgrade_call_off(upgrade, "spliced is shutting down");
    finishers_end(&upgrade->finishers);
    text_free(&upgrade->last_error);
    free(upgrade->program);
}
