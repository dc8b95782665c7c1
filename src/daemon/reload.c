// read the conf (other thread) -> bind -> open files (other thread) -> commit
#include "daemon/reload.h"

#include <errno.h>
#include <string.h>

#include "daemon/check_warnings.h"
#include "daemon/control/control.h"
#include "daemon/daemon.h"
#include "spliced/base/secrets.h"

static void begin(struct reload *reload);

static void note_failure(struct reload *reload)
{
    struct text *error = &reload->last_error;
    const struct text *report = &reload->report;
    AUTO_TEXT struct text scratch = {0};
    reload->failures++;
    if (!reload->change.conf && report->length)
        text_add_bytes(error, report->data, report->length - 1);
    else
        text_add(error, secrets_mask(reload->change.failure.message, &scratch));
    log_lines(LOG_LEVEL_ERROR, "reload failed, nothing changed: ", text_string(error));
}

static void finish(struct reload *reload, int result)
{
    struct daemon *daemon = reload->daemon;
    text_clear(&reload->last_error);
    if (result < 0) {
        note_failure(reload);
    } else {
        reload->successes++;
        log_lines(LOG_LEVEL_WARN, "", text_string(&reload->report));
        log_info("reloaded: listeners=%zu", reload->change.conf->listener_count);
    }
    change_free(&reload->change);
    reload->is_running = false;
    proxy_pause_sweeping(&daemon->proxy, false);
    // The conf was built on another thread's heap, which would keep its high-water mark.
    trim_heap();
    if (!daemon->proxy.is_draining)
        notify_ready(&daemon->notify, result < 0 ? "Serving; the last reload failed" : "Serving");

    if (result < 0) {
        list_for_each (struct request, caller, &reload->callers, waiting)
            control_refuse(caller, "%s", text_string(&reload->last_error));
    } else {
        check_warnings_reply(daemon, &reload->callers,
                             json_with(json_pack("{sb}", "reloaded", true), "warnings",
                                       json_text(text_string(&reload->report))));
    }
    text_free(&reload->report);
    if (daemon->reopen.was_asked_in_reload)
        reopen_ask(&daemon->reopen, daemon);
    if (reload->is_asked_again)
        begin(reload);
}

static int check_not_draining(struct reload *reload)
{
    if (reload->daemon->proxy.is_draining)
        return failure_set(&reload->change.failure, -ESHUTDOWN, "spliced is shutting down");
    return 0;
}

static void go_on(struct reload *reload, int result, void (*work)(struct job *),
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
    reload->result = change_open_files(&reload->change);
    // Last, since what it overwrites cannot be put back.
    if (reload->result == 0)
        reload->result = change_write_pid_file(&reload->change);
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
    change_init(change, reload->daemon, options_load(reload->daemon->options, &reload->report));
    if (!change->conf)
        reload->result = failure_set(&change->failure, -EINVAL, "cannot read the conf");
    else
        reload->result = change_check_needs_no_restart(
            change->former, reload->daemon->proxy.worker_count, change->conf, &change->failure);
    if (reload->result == 0)
        reload->result = change_resolve(change);
}

static void on_conf_read(struct job *job)
{
    struct reload *reload = CONTAINER_OF(job, struct reload, job);
    int result = reload->result < 0 ? reload->result : check_not_draining(reload);
    go_on(reload, result < 0 ? result : change_bind(&reload->change), open_files, on_files_open);
}

static void begin(struct reload *reload)
{
    reload->is_running = true;
    reload->is_asked_again = false;
    list_for_each (struct request, caller, &reload->next_callers, waiting) {
        list_remove(&caller->waiting);
        list_append(&reload->callers, &caller->waiting);
    }
    int result = check_not_draining(reload);
    if (result == 0)
        notify_reloading(&reload->daemon->notify);
    proxy_pause_sweeping(&reload->daemon->proxy, true);
    go_on(reload, result, read_conf, on_conf_read);
}

void reload_ask(struct reload *reload, struct request *caller)
{
    if (caller)
        list_append(&reload->next_callers, &caller->waiting);
    reload->is_asked_again = true;
    if (!reload->is_running)
        begin(reload);
}

void reload_init(struct reload *reload, struct daemon *daemon)
{
    *reload = (struct reload){.daemon = daemon};
    change_init(&reload->change, daemon, NULL);
    list_init(&reload->callers);
    list_init(&reload->next_callers);
    list_init(&reload->held_replies);
}

int reload_free(struct reload *reload)
{
    check_warnings_flush(reload->daemon);
    if (job_abandon(&reload->job, 3 * SECOND) < 0)
        return -ETIMEDOUT;
    change_free(&reload->change);
    text_free(&reload->report);
    text_free(&reload->last_error);
    return 0;
}
