// Loads the conf after an exec, while the workers relay. The main loop must not run yet. Without a
// conf, its timers would ask the wrong name server, and would judge servers without their checks'
// rules.
//
// If the conf fails and a rollback is not possible, this tries again each second, for as long as
// connections are open.
#include <errno.h>
#include <signal.h>

#include "daemon/change.h"
#include "daemon/control/reply.h"
#include "daemon/upgrade/after_exec.h"
#include "spliced/base/descriptors.h"
#include "spliced/base/thread.h"
#include "spliced/upgrade/handover.h"
#include "spliced/upgrade/restore.h"

#define POLL_PERIOD (10 * MILLISECOND)
#define RETRY_PERIOD SECOND
#define READ_TIMEOUT (30 * SECOND)

struct background_job {
    void (*work)(void *);
    void *argument;
};

static void *run_work(void *argument)
{
    const struct background_job *job = argument;
    job->work(job->argument);
    return NULL;
}

static void feed_watchdog(struct daemon *daemon)
{
    ev_timer *watchdog = &daemon->notify.watchdog;
    ev_now_update(daemon->loop);
    if (!ev_is_active(watchdog) || ev_timer_remaining(daemon->loop, watchdog) > 0)
        return;
    ev_timer_again(daemon->loop, watchdog);
    ev_invoke(daemon->loop, watchdog, EV_TIMER);
}

// Returns whether the thread has ended by the deadline.
static bool wait_for_thread(struct daemon *daemon, pthread_t thread, nanoseconds deadline)
{
    bool has_ended;
    do {
        has_ended = thread_join_by(thread, clock_now() + POLL_PERIOD) == 0;
        finishers_poll(&daemon->finishers);
        feed_watchdog(daemon);
    } while (!has_ended && clock_now() < deadline);
    return has_ended;
}

// After `timeout`, rolls back. If that is not possible, keeps waiting.
static int run_job(struct after_exec *after_exec, struct background_job job, nanoseconds timeout)
{
    pthread_t thread;
    int result = thread_start_retrying(&thread, "job", run_work, &job);
    if (result < 0 || wait_for_thread(after_exec->daemon, thread, clock_now() + timeout))
        return result;
    after_exec_roll_back(after_exec, "it did not load the conf within 30s");
    wait_for_thread(after_exec->daemon, thread, DURATION_OFF);
    return 0;
}

int after_exec_run_job(struct after_exec *after_exec, void (*work)(void *), void *argument)
{
    return run_job(after_exec, (struct background_job){work, argument}, DURATION_OFF);
}

struct attempt {
    struct after_exec *after_exec;
    bool uses_printed_conf;
    struct change change;
    int result;
};

static void read_conf(void *argument)
{
    struct attempt *attempt = argument;
    struct after_exec *after_exec = attempt->after_exec;
    AUTO_TEXT struct text printed = {0};
    bool has_printed = attempt->uses_printed_conf &&
                       memory_file_read(after_exec->inherited.rollback.conf_fd, &printed) == 0;
    attempt->result = change_read_conf(&attempt->change, has_printed ? &printed : NULL);
}

static void open_files(void *argument)
{
    struct attempt *attempt = argument;
    attempt->result = change_open_files_and_pid_file(&attempt->change);
}

static int run_step(struct attempt *attempt, void (*step)(void *), nanoseconds timeout)
{
    int result = run_job(attempt->after_exec, (struct background_job){step, attempt}, timeout);
    return result < 0 ? failure_set(&attempt->change.failure, result, "cannot start a thread: %s",
                                    error_text(result))
                      : attempt->result;
}

// The user, the capabilities and the sandbox survive the exec, so these are the steps of a reload.
// After a failure, nothing has changed, and `reason` says why.
static int load(struct attempt *attempt, struct text *reason)
{
    struct change *change = &attempt->change;
    struct sink_set *sinks = &attempt->after_exec->daemon->proxy.sinks;
    change_init(change, attempt->after_exec->daemon, NULL);
    change->former = &attempt->after_exec->saved.conf;
    change->former_access_log_fd = attempt->after_exec->access_log_fd;
    int result = run_step(attempt, read_conf, READ_TIMEOUT);
    if (result == 0 && (result = change_bind(change)) == 0)
        result = run_step(attempt, open_files, DURATION_OFF);
    if (result == 0) {
        // Otherwise a new client could take the slot of a deferred connection, which came first.
        change->plan->defers_accepting = true;
        result = change_commit(change);
    }
    if (result == 0)
        return 0;
    change_explain_failure(change, reason);
    change_free(change);
    sink_set_sweep(sinks);
    sink_set_close_finishing(sinks);
    return result;
}

static int start_accepting(struct attempt *attempt)
{
    struct after_exec *after_exec = attempt->after_exec;
    struct proxy *proxy = &after_exec->daemon->proxy;
    int result = 0;
    if (restore_gather_deferred(&after_exec->restore)) {
        nanoseconds paused_at = clock_now();
        proxy_pause_workers(proxy);
        after_exec->connections += handover_restore_deferred(&after_exec->restore);
        result = after_exec_start_workers(after_exec, paused_at);
    }
    plan_start_accepting(proxy->plan);
    log_lines(LOG_LEVEL_WARN, "", text_string(&attempt->change.report));
    change_free(&attempt->change);
    if (result < 0)
        log_error("cannot start the workers again: %s", error_text(result));
    return result;
}

static void report_no_rollback(struct after_exec *after_exec, const char *reason)
{
    log_lines(LOG_LEVEL_ERROR,
              "no conf loads, so new clients wait; open connections go on; trying again: ", reason);
    list_for_each (struct request, caller, &after_exec->daemon->upgrade_callers, waiting)
        control_refuse(caller,
                       "no conf loads, not even the one that was in force, so new clients wait "
                       "until this is fixed: %s",
                       reason);
}

static void sleep_until_retry(UNUSED void *argument)
{
    struct timespec period = to_timespec(RETRY_PERIOD);
    nanosleep(&period, NULL);
}

// Returns whether to try again. An exit would show the failure to the service manager, but it would
// reset the open connections.
static bool wait_for_retry(struct after_exec *after_exec)
{
    struct daemon *daemon = after_exec->daemon;
    sigset_t pending;
    sigpending(&pending);
    return !sigismember(&pending, SIGTERM) && !sigismember(&pending, SIGINT) &&
           daemon->proxy.connections + after_exec->restore.deferred_count > 0 &&
           after_exec_run_job(after_exec, sleep_until_retry, NULL) == 0;
}

int after_exec_load_conf(struct after_exec *after_exec)
{
    bool has_rolled_back =
        after_exec->inherited.failure && after_exec->inherited.rollback.conf_fd >= 0;
    for (unsigned count = 0;; count++) {
        // After a rollback, alternate between the old conf and the conf on disk. The operator may
        // fix either one, or a file that it names.
        struct attempt attempt = {.after_exec = after_exec,
                                  .uses_printed_conf = has_rolled_back && count % 2 == 0};
        AUTO_TEXT struct text reason = {0};
        int result = load(&attempt, &reason);
        if (result == 0)
            return start_accepting(&attempt);
        bool can_relay = after_exec_roll_back(after_exec, text_string(&reason)) == 0;
        if (count == 0 && can_relay)
            report_no_rollback(after_exec, text_string(&reason));
        if (!can_relay || !wait_for_retry(after_exec)) {
            log_lines(LOG_LEVEL_ERROR, "exiting, since no conf loads: ", text_string(&reason));
            return result;
        }
    }
}
