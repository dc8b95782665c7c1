// A reload takes a change (change.h) through four steps:
//
//   read the conf (job) -> bind (main loop) -> open files (job) -> commit (main loop)
//
// Steps that may block run on a job's thread, so that the main loop keeps serving. If a step fails,
// the change is freed and the old conf stays in force. One reload runs at a time.
#include "daemon/reload.h"

#include <errno.h>

#include "daemon/check_warnings.h"
#include "daemon/control/reply.h"
#include "daemon/daemon.h"
#include "daemon/reopen.h"

static void begin(struct reload *reload);

static void finish(struct reload *reload, int result)
{
    struct daemon *daemon = reload->daemon;
    struct text *error = &daemon->reloads.last_error;
    json_t *reply = NULL;
    text_clear(error);
    if (result < 0) {
        daemon->reloads.failures++;
        change_explain_failure(&reload->change, error);
        log_lines(LOG_LEVEL_ERROR, "reload failed, nothing changed: ", text_string(error));
    } else {
        const char *warnings = text_string(&reload->change.report);
        daemon->reloads.successes++;
        log_lines(LOG_LEVEL_WARN, "", warnings);
        log_info("reloaded: listeners=%zu", reload->change.conf->listener_count);
        reply = json_with(json_pack("{sb}", "reloaded", true), "warnings", json_text(warnings));
    }
    change_free(&reload->change);
    bool is_asked_again = reload->phase == RELOAD_ASKED_AGAIN;
    reload->phase = RELOAD_IDLE;
    proxy_pause_sweeping(&daemon->proxy, false);
    // The conf was built on another thread's heap, which would otherwise stay at its largest size.
    trim_heap();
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
    if (is_asked_again)
        begin(reload);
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
    reload->result = change_read_conf(&reload->change, NULL);
}

static void on_conf_read(struct job *job)
{
    struct reload *reload = CONTAINER_OF(job, struct reload, job);
    int result = reload->result < 0 ? reload->result : check_not_draining(reload);
    start_job(reload, result < 0 ? result : change_bind(&reload->change), open_files,
              on_files_open);
}

static void begin(struct reload *reload)
{
    reload->phase = RELOAD_RUNNING;
    reload->daemon->reopen->was_asked = false;
    change_init(&reload->change, reload->daemon, NULL);
    list_for_each (struct request, caller, &reload->next_callers, waiting) {
        list_remove(&caller->waiting);
        list_append(&reload->callers, &caller->waiting);
    }
    int result = check_not_draining(reload);
    if (result == 0)
        notify_reloading(&reload->daemon->notify);
    proxy_pause_sweeping(&reload->daemon->proxy, true);
    start_job(reload, result, read_conf, on_conf_read);
}

void reload_ask(struct reload *reload, struct request *caller)
{
    if (caller)
        list_append(&reload->next_callers, &caller->waiting);
    if (reload->phase == RELOAD_IDLE)
        begin(reload);
    else
        reload->phase = RELOAD_ASKED_AGAIN;
}

void reload_init(struct reload *reload, struct daemon *daemon)
{
    *reload = (struct reload){.daemon = daemon};
    change_init(&reload->change, daemon, NULL);
    list_init(&reload->callers);
    list_init(&reload->next_callers);
}

int reload_free(struct reload *reload)
{
    if (job_abandon(&reload->job, 3 * SECOND) < 0)
        return -ETIMEDOUT;
    change_free(&reload->change);
    return 0;
}
