// A reload takes a change (change.h) through four steps:
//
//   read the conf (job) -> bind (main loop) -> open files (job) -> commit (main loop)
//
// Steps that may block run on a job's thread, so that the main loop keeps serving. If a step fails,
// the change is freed and the old conf stays in force. One reload runs at a time.
//
// A dry run checks the files without opening them, and frees the change right after the bind.
#include "daemon/reload.h"

#include <errno.h>

#include "daemon/check_warnings.h"
#include "daemon/control/reply.h"
#include "daemon/daemon.h"
#include "daemon/reload_report.h"
#include "daemon/reopen.h"

static void begin(struct reload *reload, enum reload_kind kind);

// Returns whether another reload was asked for meanwhile.
static bool release(struct reload *reload)
{
    change_free(&reload->change);
    conf_diff_free(&reload->diff);
    bool is_asked_again = reload->phase == RELOAD_ASKED_AGAIN;
    reload->phase = RELOAD_IDLE;
    proxy_pause_sweeping(&reload->daemon->proxy, false);
    // The conf was built on another thread's heap, which would otherwise stay at its largest size.
    trim_heap();
    return is_asked_again;
}

// A reload goes first, so that a dry run compares with the conf that was asked for before it.
static void begin_next(struct reload *reload, bool is_asked_again)
{
    if (is_asked_again)
        begin(reload, RELOAD_REAL);
    else if (!list_is_empty(&reload->dry_run_callers))
        begin(reload, RELOAD_DRY_RUN);
}

static json_t *make_reply(const struct reload *reload)
{
    bool is_real = reload->kind == RELOAD_REAL;
    json_t *reply = json_pack("{sbsb}", "reloaded", is_real, "dry_run", !is_real);
    reply = json_with(reply, "warnings", json_text(text_string(&reload->change.report)));
    return reload_reply_with_changes(reply, &reload->diff);
}

static void finish_dry_run(struct reload *reload, int result)
{
    AUTO_TEXT struct text error = {0};
    json_t *reply = result < 0 ? NULL : make_reply(reload);
    if (result < 0)
        change_explain_failure(&reload->change, &error);
    bool is_asked_again = release(reload);
    list_for_each (struct request, caller, &reload->callers, waiting) {
        if (result < 0)
            control_refuse(caller, "%s", text_string(&error));
        else
            control_reply(caller, json_incref(reply));
    }
    json_decref(reply);
    begin_next(reload, is_asked_again);
}

static void finish(struct reload *reload, int result)
{
    if (reload->kind == RELOAD_DRY_RUN) {
        finish_dry_run(reload, result);
        return;
    }
    struct daemon *daemon = reload->daemon;
    struct text *error = &daemon->reloads.last_error;
    json_t *reply = NULL;
    text_clear(error);
    if (result < 0) {
        daemon->reloads.failures++;
        change_explain_failure(&reload->change, error);
        log_failed_event("reload", "reload failed, nothing changed: ", text_string(error));
    } else {
        const char *warnings = text_string(&reload->change.report);
        daemon->reloads.successes++;
        log_lines(LOG_LEVEL_WARN, "", warnings);
        reload_log_changes(&reload->diff);
        size_t listeners = reload->change.conf->listener_count;
        size_t changes = reload->diff.count + reload->diff.omitted;
        log_event(LOG_LEVEL_INFO,
                  LOG_EVENT("reload", LOG_WORD("result", "success"),
                            LOG_COUNT("listeners", listeners), LOG_COUNT("changes", changes)),
                  "reloaded: listeners=%zu", listeners);
        reply = make_reply(reload);
    }
    bool is_asked_again = release(reload);
    if (!daemon->proxy.is_draining)
        notify_ready(&daemon->notify, result < 0 ? "Serving; the last reload failed" : "Serving");

    if (result < 0) {
        list_for_each (struct request, caller, &reload->callers, waiting)
            control_refuse(caller, "%s", text_string(error));
    } else {
        check_warnings_reply(daemon, &reload->callers, reply);
    }
    // The reload may have opened the logs just before they were moved.
    if (daemon->reopen->was_asked)
        reopen_ask(daemon->reopen);
    begin_next(reload, is_asked_again);
}

static int check_not_draining(struct reload *reload)
{
    if (reload->daemon->proxy.is_draining)
        return failure_set(&reload->change.failure, -ESHUTDOWN, "spliced is shutting down");
    return 0;
}

// `result` is that of the step before. If it is a failure, the reload ends instead.
static void start_job(struct reload *reload, int result, void (*work)(struct job *),
                      void (*on_done)(struct job *))
{
    if (result == 0) {
        result = job_start(&reload->job, &reload->daemon->proxy.mailbox, work, on_done);
        if (result < 0)
            failure_set(&reload->change.failure, result, "cannot start a thread: %s",
                        error_text(result));
    }
    if (result < 0)
        finish(reload, result);
}

static void open_files(struct job *job)
{
    struct reload *reload = CONTAINER_OF(job, struct reload, job);
    reload->result = change_open_files_and_pid_file(&reload->change);
}

static void on_files_open(struct job *job)
{
    struct reload *reload = CONTAINER_OF(job, struct reload, job);
    int result = reload->result < 0 ? reload->result : check_not_draining(reload);
    finish(reload, result < 0 ? result : change_commit(&reload->change));
}

static void read_conf(struct job *job)
{
    struct reload *reload = CONTAINER_OF(job, struct reload, job);
    struct change *change = &reload->change;
    int result = change_read_conf(change, NULL);
    if (result == 0 && conf_diff_make(&reload->diff, change->former, change->conf) < 0)
        result = failure_out_of_memory(&change->failure);
    if (result == 0 && reload->kind == RELOAD_DRY_RUN)
        result = change_check_files(change);
    reload->result = result;
}

static void on_conf_read(struct job *job)
{
    struct reload *reload = CONTAINER_OF(job, struct reload, job);
    int result = reload->result < 0 ? reload->result : check_not_draining(reload);
    if (result == 0)
        result = change_bind(&reload->change);
    if (result == 0)
        reload_warn_of_outages(&reload->change.report, &reload->daemon->proxy.upstreams,
                               reload->change.conf);
    if (reload->kind == RELOAD_DRY_RUN)
        finish(reload, result);
    else
        start_job(reload, result, open_files, on_files_open);
}

static void begin(struct reload *reload, enum reload_kind kind)
{
    reload->phase = RELOAD_RUNNING;
    reload->kind = kind;
    reload->daemon->reopen->was_asked = false;
    change_init(&reload->change, reload->daemon, NULL);
    struct list *waiting = kind == RELOAD_REAL ? &reload->next_callers : &reload->dry_run_callers;
    list_for_each (struct request, caller, waiting, waiting) {
        list_remove(&caller->waiting);
        list_append(&reload->callers, &caller->waiting);
    }
    int result = check_not_draining(reload);
    if (result == 0 && kind == RELOAD_REAL)
        notify_reloading(&reload->daemon->notify);
    proxy_pause_sweeping(&reload->daemon->proxy, true);
    start_job(reload, result, read_conf, on_conf_read);
}

void reload_ask(struct reload *reload, struct request *caller)
{
    if (caller)
        list_append(&reload->next_callers, &caller->waiting);
    if (reload->phase == RELOAD_IDLE)
        begin(reload, RELOAD_REAL);
    else
        reload->phase = RELOAD_ASKED_AGAIN;
}

void reload_ask_dry_run(struct reload *reload, struct request *caller)
{
    list_append(&reload->dry_run_callers, &caller->waiting);
    if (reload->phase == RELOAD_IDLE)
        begin(reload, RELOAD_DRY_RUN);
}

void reload_init(struct reload *reload, struct daemon *daemon)
{
    *reload = (struct reload){.daemon = daemon};
    change_init(&reload->change, daemon, NULL);
    list_init(&reload->callers);
    list_init(&reload->next_callers);
    list_init(&reload->dry_run_callers);
}

int reload_free(struct reload *reload)
{
    if (job_abandon(&reload->job, 3 * SECOND) < 0)
        return -ETIMEDOUT;
    change_free(&reload->change);
    conf_diff_free(&reload->diff);
    return 0;
}
