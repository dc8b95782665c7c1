#include "spliced/daemon/upgrade.h"

#include <errno.h>

#include "spliced/base/descriptors.h"
#include "spliced/base/file.h"
#include "spliced/base/secrets.h"
#include "spliced/base/timer.h"
#include "spliced/daemon/check_warnings.h"
#include "spliced/daemon/control.h"
#include "spliced/daemon/control_tap.h"
#include "spliced/daemon/privileges.h"
#include "spliced/daemon/succession.h"
#include "spliced/upgrade/handover.h"

#define PATIENCE (30 * SECOND)
// For a request that has been accepted, to be sent and answered.
#define REQUEST_PATIENCE SECOND
#define LOOK_PERIOD MILLISECOND

static void hush(struct upgrade *upgrade, bool hushes)
{
    struct daemon *daemon = upgrade->daemon;
    if (hushes == (upgrade->hushed_at != 0))
        return;
    upgrade->hushed_at = hushes ? clock_now() : 0;
    // A blocked signal outlives the exec. One that was caught and not yet acted on would not.
    daemon_block_signals(hushes);
    request_server_hold(&daemon->control, hushes);
    request_server_hold(&daemon->metrics, hushes);
}

static void stop(struct upgrade *upgrade)
{
    trial_end(&upgrade->trial);
    trial_end(&upgrade->trial_of_way_back);
    way_back_close(&upgrade->way_back);
    ev_timer_stop(upgrade->daemon->loop, &upgrade->look);
    hush(upgrade, false);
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
static int try_way_back(struct upgrade *upgrade, struct bytes state, struct failure *failure)
{
    const struct daemon *daemon = upgrade->daemon;
    struct way_back *way_back = &upgrade->way_back;
    int result =
        way_back_open(way_back, daemon->options->conf_path ? daemon_conf(daemon) : NULL, failure);
    if (result < 0 || way_back->program_fd < 0 || way_back->conf_fd < 0)
        return result;
    upgrade->trials_to_come++;
    char *argv[] = {daemon->options->argv[0], "-c", "/proc/self/fd/4", NULL};
    return trial_start(&upgrade->trial_of_way_back, OWN_PROGRAM, argv, state, way_back->conf_fd,
                       failure);
}

static int start_trials(struct upgrade *upgrade, struct failure *failure)
{
    struct daemon *daemon = upgrade->daemon;
    AUTO_TEXT struct text start = {0};
    struct carrier carrier = {.out = &start};
    handover_save_start(&daemon->proxy, &carrier);
    saved_daemon_save(daemon, daemon_conf(daemon), 0, &carrier);
    handover_save_end(&carrier);
    if (start.failed)
        return failure_out_of_memory(failure);
    struct bytes state = {start.data, start.length};
    upgrade->trials_to_come = 1;
    int result =
        trial_start(&upgrade->trial, upgrade->program, daemon->options->argv, state, -1, failure);
    return result < 0 ? result : try_way_back(upgrade, state, failure);
}

static void begin_trial(struct upgrade *upgrade)
{
    struct daemon *daemon = upgrade->daemon;
    struct failure failure;
    stop(upgrade);
    upgrade->phase = UPGRADE_TRYING;
    upgrade->reloads_at_trial = daemon->reload.successes;
    if (!upgrade->program) {
        upgrade_call_off(upgrade, "the program's own path is not known");
        return;
    }
    stat(upgrade->program, &upgrade->tried_program);
    if (start_trials(upgrade, &failure) < 0)
        upgrade_call_off(upgrade, failure.message);
}

static bool is_trial_stale(const struct upgrade *upgrade)
{
    const struct stat *tried = &upgrade->tried_program;
    struct stat now;
    return upgrade->daemon->reload.successes != upgrade->reloads_at_trial ||
           stat(upgrade->program, &now) < 0 || !file_is_same(&now, tried) ||
           now.st_ctim.tv_sec != tried->st_ctim.tv_sec ||
           now.st_ctim.tv_nsec != tried->st_ctim.tv_nsec;
}

struct departure {
    struct upgrade *upgrade;
    struct handover handover;
    nanoseconds paused_at;
    struct text descriptors;
    struct failure failure;
    struct text reason; // if it has more to say than the failure
};

static int write_state(struct departure *departure, bool is_for_trial)
{
    struct daemon *daemon = departure->upgrade->daemon;
    AUTO_TEXT struct text state = {0};
    struct carrier carrier = {.out = &state, .descriptors = &departure->descriptors};
    text_clear(&departure->descriptors);
    handover_save_start(departure->handover.proxy, &carrier);
    saved_daemon_save(daemon, daemon_conf(daemon), departure->paused_at, &carrier);
    handover_save(&departure->handover, is_for_trial, &carrier);
    handover_save_end(&carrier);
    int result = state.failed || departure->descriptors.failed
                     ? -ENOMEM
                     : memory_file_write(departure->upgrade->trial.state_fd,
                                         (struct bytes){state.data, state.length});
    return result < 0 ? failure_set(&departure->failure, result, "cannot write the state: %s",
                                    error_text(result))
                      : 0;
}

// Returns only on failure.
static void depart(struct departure *departure)
{
    struct upgrade *upgrade = departure->upgrade;
    struct daemon *daemon = upgrade->daemon;
    struct handover *handover = &departure->handover;
    struct failure *failure = &departure->failure;
    AUTO_TEXT struct text declined = {0};
    if (handover_pause(handover, failure) < 0 || write_state(departure, true) < 0 ||
        !trial_judge(&upgrade->trial, &declined, &departure->reason))
        return;
    handover_leave(handover, (uint64_t *)(void *)declined.data, declined.length / sizeof(uint64_t));
    if (handover_let_go(handover, failure) < 0 ||
        (handover->is_partly_saved && write_state(departure, false) < 0))
        return;
    int result = descriptors_pass_on(&departure->descriptors);
    if (result == 0)
        result = privileges_pass_on(daemon_conf(daemon), true);
    if (result == 0)
        result = succession_exec(upgrade->program, daemon->options->argv, upgrade->trial.state_fd,
                                 &upgrade->way_back);
    failure_set(failure, result, "cannot run %s: %s", upgrade->program, error_text(result));
    privileges_pass_on(daemon_conf(daemon), false);
    descriptors_seal_all();
}

static void hand_over(struct upgrade *upgrade)
{
    struct daemon *daemon = upgrade->daemon;
    struct departure departure = {
        .upgrade = upgrade,
        .handover = {.proxy = &daemon->proxy, .finishers = &upgrade->finishers}};
    sink_set_close_finishing(&daemon->proxy.sinks);
    departure.paused_at = clock_now();
    depart(&departure);
    int result = handover_resume(&departure.handover);
    if (result < 0) {
        log_error("cannot start the workers again: %s", error_text(result));
        daemon_give_up(daemon);
    }
    ev_now_update(daemon->loop);
    upgrade_call_off(upgrade,
                     departure.reason.length ? departure.reason.data : departure.failure.message);
    text_free(&departure.reason);
    text_free(&departure.descriptors);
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
    bool was_hushed = upgrade->hushed_at;
    hush(upgrade, !is_busy);
    if (is_busy || !was_hushed || ev_pending_count(loop) > 0)
        return;
    if (clock_now() - upgrade->hushed_at < REQUEST_PATIENCE &&
        (request_server_is_busy(&daemon->control) || request_server_is_busy(&daemon->metrics)))
        return;
    if (is_trial_stale(upgrade))
        begin_trial(upgrade);
    else
        hand_over(upgrade);
}

static void note_ready(struct upgrade *upgrade)
{
    if (--upgrade->trials_to_come > 0)
        return;
    upgrade->phase = UPGRADE_WAITING;
    timer_restart(upgrade->daemon->loop, &upgrade->look, 0);
}

static void on_trial_news(struct trial *trial, const char *reason)
{
    struct upgrade *upgrade = CONTAINER_OF(trial, struct upgrade, trial);
    if (reason)
        upgrade_call_off(upgrade, reason);
    else
        note_ready(upgrade);
}

static void on_way_back_news(struct trial *trial, const char *reason)
{
    struct upgrade *upgrade = CONTAINER_OF(trial, struct upgrade, trial_of_way_back);
    if (!reason) {
        trial_end(trial);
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
        timer_restart(upgrade->daemon->loop, &upgrade->give_up, PATIENCE);
        begin_trial(upgrade);
    }
}

void upgrade_init(struct upgrade *upgrade, struct daemon *daemon)
{
    *upgrade = (struct upgrade){.daemon = daemon, .way_back = WAY_BACK_NONE};
    trial_init(&upgrade->trial, daemon->loop, on_trial_news);
    trial_init(&upgrade->trial_of_way_back, daemon->loop, on_way_back_news);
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
