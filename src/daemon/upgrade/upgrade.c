// An upgrade replaces the program by exec. The process, its sockets and its connections stay.
//
//   1. Dry runs (dry_run.h). One child runs the new program, to see that it loads the conf.
//      Another runs this program with the conf in force, to see that a rollback would work.
//   2. Wait until no reload, reopening of logs or tap is running.
//   3. Quiesce: block signals, stop accepting requests, and let open requests finish.
//   4. Hand over: pause the workers, write the state, and have the dry run check it. Connections
//      that the new program cannot take stay in a finisher, which is a fork of this process.
//   5. Exec. after_exec.c continues in the new program.
//
// If a step fails, the workers resume and this program keeps running.
#include "daemon/upgrade/upgrade.h"

#include <errno.h>

#include "daemon/check_warnings.h"
#include "daemon/control/reply.h"
#include "daemon/control/tap.h"
#include "daemon/reload.h"
#include "daemon/reopen.h"
#include "daemon/system/privileges.h"
#include "daemon/system/signals.h"
#include "daemon/upgrade/exec.h"
#include "daemon/upgrade/saved_daemon.h"
#include "spliced/base/descriptors.h"
#include "spliced/base/file.h"
#include "spliced/base/secrets.h"
#include "spliced/base/timer.h"
#include "spliced/proxy/recent/recent_list.h"
#include "spliced/upgrade/handover.h"

#define UPGRADE_TIMEOUT (30 * SECOND)
// How long open requests may take to finish, once the daemon has quiesced.
#define REQUEST_TIMEOUT SECOND
#define POLL_PERIOD MILLISECOND

static void set_phase(struct upgrade *upgrade, enum upgrade_phase phase)
{
    struct daemon *daemon = upgrade->daemon;
    bool was_quiesced = upgrade->phase == UPGRADE_QUIESCED;
    bool quiesces = phase == UPGRADE_QUIESCED;
    upgrade->phase = phase;
    if (quiesces == was_quiesced)
        return;
    upgrade->quiesced_at = clock_now();
    // A blocked signal survives the exec. One that libev has caught but not handled would be lost.
    signals_block(quiesces);
    request_server_pause(&daemon->control, quiesces);
    http_service_pause(&daemon->http, quiesces);
}

static void reset(struct upgrade *upgrade, enum upgrade_phase phase)
{
    dry_run_end(&upgrade->dry_run);
    dry_run_end(&upgrade->rollback_dry_run);
    rollback_close(&upgrade->rollback);
    ev_timer_stop(upgrade->daemon->loop, &upgrade->poll);
    set_phase(upgrade, phase);
}

void upgrade_report_failure(struct daemon *daemon, const char *reason)
{
    AUTO_TEXT struct text scratch = {0};
    struct text *last_error = &daemon->upgrades.last_error;
    daemon->upgrades.failures++;
    text_clear(last_error);
    text_add(last_error, secrets_mask(*reason ? reason : "out of memory", &scratch));
    const char *error = last_error->failed ? "out of memory" : last_error->data;
    log_failed_event("upgrade", "upgrade failed, the old program keeps running: ", error);
    list_for_each (struct request, caller, &daemon->upgrade_callers, waiting)
        control_refuse(caller, "%s", error);
}

void upgrade_cancel(struct upgrade *upgrade, const char *reason)
{
    if (upgrade->phase == UPGRADE_IDLE)
        return;
    reset(upgrade, UPGRADE_IDLE);
    ev_timer_stop(upgrade->daemon->loop, &upgrade->timeout);
    upgrade_report_failure(upgrade->daemon, reason);
}

// The files that the conf in force names may have changed since it was loaded. If the old program
// could not start after a rollback, every connection would be lost.
static int start_rollback_dry_run(struct upgrade *upgrade, struct bytes state,
                                  struct failure *failure)
{
    const struct daemon *daemon = upgrade->daemon;
    struct rollback *rollback = &upgrade->rollback;
    int result =
        rollback_open(rollback, daemon->options->conf_path ? daemon_conf(daemon) : NULL, failure);
    if (result < 0 || rollback->program_fd < 0 || rollback->conf_fd < 0)
        return result;
    upgrade->dry_runs_pending++;
    char *argv[] = {daemon->options->argv[0], "-c", "/proc/self/fd/4", NULL};
    return dry_run_start(&upgrade->rollback_dry_run, OWN_PROGRAM, argv, state, rollback->conf_fd,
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
    upgrade->dry_runs_pending = 1;
    int result = dry_run_start(&upgrade->dry_run, daemon->program, daemon->options->argv, state, -1,
                               failure);
    return result < 0 ? result : start_rollback_dry_run(upgrade, state, failure);
}

static void begin_dry_run(struct upgrade *upgrade)
{
    struct daemon *daemon = upgrade->daemon;
    struct failure failure;
    reset(upgrade, UPGRADE_DRY_RUN);
    upgrade->reloads_at_dry_run = daemon->reloads.successes;
    if (!daemon->program) {
        upgrade_cancel(upgrade, "the program's own path is not known");
        return;
    }
    stat(daemon->program, &upgrade->program_at_dry_run);
    if (start_dry_runs(upgrade, &failure) < 0)
        upgrade_cancel(upgrade, failure.message);
}

static bool is_dry_run_stale(const struct upgrade *upgrade)
{
    const struct stat *tried = &upgrade->program_at_dry_run;
    struct stat now;
    return upgrade->daemon->reloads.successes != upgrade->reloads_at_dry_run ||
           stat(upgrade->daemon->program, &now) < 0 || !file_is_same(&now, tried) ||
           now.st_ctim.tv_sec != tried->st_ctim.tv_sec ||
           now.st_ctim.tv_nsec != tried->st_ctim.tv_nsec;
}

struct saved_state {
    struct upgrade *upgrade;
    struct handover handover;
    nanoseconds paused_at;
    struct text descriptors;
    struct failure failure;
    struct text reason; // the dry run's words; if not empty, they replace `failure`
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
        dry_run_check_state(&upgrade->dry_run, &declined, &saved_state->reason) < 0)
        return;
    handover_keep_in_finisher(handover, (uint64_t *)(void *)declined.data,
                              declined.length / sizeof(uint64_t));
    if (handover_prepare_exec(handover, failure) < 0 ||
        (handover->is_partly_saved && write_state(saved_state, false) < 0))
        return;
    int result = descriptors_keep_on_exec(&saved_state->descriptors);
    if (result == 0)
        result = privileges_keep_on_exec(daemon_conf(daemon), true);
    if (result == 0)
        result = exec_program(daemon->program, daemon->options->argv, upgrade->dry_run.state_fd,
                              &upgrade->rollback);
    failure_set(failure, result, "cannot run %s: %s", daemon->program, error_text(result));
    privileges_keep_on_exec(daemon_conf(daemon), false);
    descriptors_close_all_on_exec();
}

static void hand_over(struct upgrade *upgrade)
{
    struct daemon *daemon = upgrade->daemon;
    struct saved_state saved_state = {
        .upgrade = upgrade, .handover = {.proxy = &daemon->proxy, .finishers = &daemon->finishers}};
    sink_set_close_finishing(&daemon->proxy.sinks);
    recent_list_prepare_save(saved_state.handover.proxy->recent);
    http_service_stop_thread(&daemon->http);
    saved_state.paused_at = clock_now();
    save_and_exec(&saved_state);
    int result = handover_resume(&saved_state.handover);
    int http_result = http_service_restart_thread(&daemon->http);
    if (http_result < 0)
        log_error("cannot start the HTTP server again: %s; upgrade again to restore the metrics "
                  "and the status page",
                  error_text(http_result));
    if (result < 0) {
        log_error("cannot start the workers again: %s", error_text(result));
        daemon->exit_status = EXIT_FAILURE;
        ev_break(daemon->loop, EVBREAK_ALL);
    }
    ev_now_update(daemon->loop);
    upgrade_cancel(upgrade, saved_state.reason.length ? saved_state.reason.data
                                                      : saved_state.failure.message);
    text_free(&saved_state.reason);
    text_free(&saved_state.descriptors);
}

static void on_poll(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct upgrade *upgrade = CONTAINER_OF(timer, struct upgrade, poll);
    struct daemon *daemon = upgrade->daemon;
    timer_restart(loop, timer, POLL_PERIOD);
    control_stop_taps(&daemon->proxy, "upgrade");
    check_warnings_flush(daemon);
    bool is_busy = daemon->reload->phase != RELOAD_IDLE || daemon->reopen->job.is_running ||
                   !list_is_empty(&daemon->proxy.taps);
    bool was_quiesced = upgrade->phase == UPGRADE_QUIESCED;
    set_phase(upgrade, is_busy ? UPGRADE_WAITING : UPGRADE_QUIESCED);
    if (is_busy || !was_quiesced || ev_pending_count(loop) > 0)
        return;
    if (clock_now() - upgrade->quiesced_at < REQUEST_TIMEOUT &&
        (request_server_is_busy(&daemon->control) || http_service_is_busy(&daemon->http)))
        return;
    if (is_dry_run_stale(upgrade))
        begin_dry_run(upgrade);
    else
        hand_over(upgrade);
}

static void note_ready(struct upgrade *upgrade)
{
    if (--upgrade->dry_runs_pending > 0)
        return;
    set_phase(upgrade, UPGRADE_WAITING);
    timer_restart(upgrade->daemon->loop, &upgrade->poll, 0);
}

static void on_dry_run_result(struct dry_run *dry_run, const char *reason)
{
    struct upgrade *upgrade = CONTAINER_OF(dry_run, struct upgrade, dry_run);
    if (reason)
        upgrade_cancel(upgrade, reason);
    else
        note_ready(upgrade);
}

static void on_rollback_result(struct dry_run *dry_run, const char *reason)
{
    struct upgrade *upgrade = CONTAINER_OF(dry_run, struct upgrade, rollback_dry_run);
    if (!reason) {
        dry_run_end(dry_run);
        note_ready(upgrade);
        return;
    }
    AUTO_TEXT struct text message = {0};
    text_printf(&message,
                "the conf in force no longer loads, so a rollback would fail; fix it and "
                "reload first (the line numbers are not those of its file)\n%s",
                reason);
    upgrade_cancel(upgrade, text_string(&message));
}

static void on_timeout(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct upgrade *upgrade = CONTAINER_OF(timer, struct upgrade, timeout);
    struct failure failure;
    if (upgrade->phase == UPGRADE_DRY_RUN)
        failure_set(&failure, 0, "%s did not get ready within 30s", upgrade->daemon->program);
    else
        failure_set(&failure, 0, "a reload, a reopening of logs or a tap did not end within 30s");
    upgrade_cancel(upgrade, failure.message);
}

void upgrade_ask(struct upgrade *upgrade, struct request *caller)
{
    if (caller)
        list_append(&upgrade->daemon->upgrade_callers, &caller->waiting);
    if (upgrade->daemon->proxy.is_draining) {
        upgrade_report_failure(upgrade->daemon, "spliced is shutting down");
    } else if (options_conf_is_piped(upgrade->daemon->options)) {
        upgrade_report_failure(upgrade->daemon, PIPED_CONF_REFUSAL);
    } else if (upgrade->phase == UPGRADE_IDLE) {
        log_info("upgrading to %s",
                 upgrade->daemon->program ? upgrade->daemon->program : "a new program");
        timer_restart(upgrade->daemon->loop, &upgrade->timeout, UPGRADE_TIMEOUT);
        begin_dry_run(upgrade);
    }
}

void upgrade_init(struct upgrade *upgrade, struct daemon *daemon)
{
    *upgrade = (struct upgrade){.daemon = daemon, .rollback = ROLLBACK_NONE};
    dry_run_init(&upgrade->dry_run, daemon->loop, on_dry_run_result);
    dry_run_init(&upgrade->rollback_dry_run, daemon->loop, on_rollback_result);
    ev_init(&upgrade->poll, on_poll);
    ev_init(&upgrade->timeout, on_timeout);
}
