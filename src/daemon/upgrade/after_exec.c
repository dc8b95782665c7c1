// Takes over the state, gets traffic flowing, and reports once the conf is in force.
#include "daemon/upgrade/after_exec.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>

#include "daemon/check_warnings.h"
#include "daemon/control/control.h"
#include "daemon/system/privileges.h"
#include "spliced/base/descriptors.h"
#include "spliced/base/file.h"
#include "spliced/upgrade/handover.h"

static int read_state(struct after_exec *after_exec, unsigned *workers, struct failure *failure)
{
    struct text *text = &after_exec->text;
    int result = memory_file_read(after_exec->state_fd, text);
    if (result < 0)
        return failure_set(failure, result, "cannot read the state: %s", error_text(result));
    if ((result = state_parse(text->data, text->length, &after_exec->state, failure)) < 0 ||
        (result = handover_open(&after_exec->state, workers, failure)) < 0)
        return result;
    return saved_daemon_load(&after_exec->state, &after_exec->saved, failure);
}

static int restore_access_log(struct after_exec *after_exec, enum access_format format)
{
    struct access_log *log = &after_exec->daemon->proxy.access_log;
    int former = after_exec->access_log_fd =
        saved_daemon_take(&after_exec->state, "access_log", &(size_t){0});
    if (former < 0 && after_exec->saved.dropped_access_lines == 0)
        return 0;
    // A log that had stalled comes without its file, but a writer must keep its count of drops.
    AUTO_CLOSE int fd =
        former < 0 ? open("/dev/null", O_WRONLY | O_CLOEXEC) : fcntl(former, F_DUPFD_CLOEXEC, 0);
    int result = fd < 0 ? -errno : access_log_prepare(log, fd);
    if (result == 0 && former >= 0)
        access_log_switch(log, take_fd(&fd), format);
    return result;
}

// The logs and pipes go on as they were, until the conf is loaded.
static int restore_settings(struct after_exec *after_exec)
{
    struct proxy *proxy = &after_exec->daemon->proxy;
    struct former_settings settings;
    int result = rollback_read_settings(&after_exec->rollback, &settings);
    if (result < 0)
        return result;
    log_set_level(settings.log_level);
    pool_budget_set(&proxy->budget, settings.pipe_size, proxy->worker_count,
                    (unsigned)getdtablesize());
    result = log_start();
    return result < 0 ? result : restore_access_log(after_exec, settings.access_format);
}

// Moves no byte and closes nothing, so after a failure the state is still good.
static int restore(struct after_exec *after_exec, struct failure *failure)
{
    struct daemon *daemon = after_exec->daemon;
    unsigned workers = 1;
    int read_result = read_state(after_exec, &workers, failure);
    int result = proxy_init(&daemon->proxy, daemon->loop, read_result < 0 ? 1 : workers);
    notify_init(&daemon->notify, &daemon->proxy);
    if (read_result < 0)
        return read_result;
    if (result < 0)
        return failure_set(failure, result, "cannot set up %u workers: %s", workers,
                           error_text(result));
    // Before any thread inherits that.
    privileges_keep_on_exec(&after_exec->saved.conf, false);
    if ((result = restore_settings(after_exec)) < 0)
        return failure_set(failure, result, "cannot start the logs: %s", error_text(result));
    after_exec->restore = (struct restore){.proxy = &daemon->proxy,
                                           .finishers = &daemon->upgrade.finishers,
                                           .state = &after_exec->state,
                                           .workers = workers,
                                           .failure = failure,
                                           .paused_at = after_exec->saved.paused_at};
    result = saved_daemon_adopt_sockets(daemon, &after_exec->state, failure);
    return result < 0 ? result : handover_load(&after_exec->restore);
}

static void restore_daemon(struct after_exec *after_exec)
{
    struct daemon *daemon = after_exec->daemon;
    const struct saved_daemon *saved = &after_exec->saved;
    daemon->started_at = MIN(saved->started_at, clock_now());
    daemon->started_at_wall = saved->started_at_wall;
    daemon->reload.successes = saved->reloads;
    daemon->reload.failures = saved->failed_reloads;
    daemon->upgrade.successes = saved->upgrades;
    daemon->upgrade.failures = saved->failed_upgrades;
    if (saved->reload_error)
        text_add(&daemon->reload.last_error, saved->reload_error);
    line_writer_count_drops(log_writer(), saved->dropped_log_lines);
    if (daemon->proxy.access_log.writer)
        line_writer_count_drops(daemon->proxy.access_log.writer, saved->dropped_access_lines);
    // After the way back, the kernel knows the program only by a descriptor.
    char *copy = saved->program ? strdup(saved->program) : NULL;
    if (copy) {
        free(daemon->upgrade.program);
        daemon->upgrade.program = copy;
        prctl(PR_SET_NAME, file_base_name(saved->program), 0L, 0L, 0L);
    }
    size_t at = 0;
    for (int fd; (fd = saved_daemon_take(&after_exec->state, "caller", &at)) >= 0;) {
        struct request *caller = request_adopt(&daemon->control, fd);
        if (caller)
            list_append(&daemon->upgrade.callers, &caller->waiting);
    }
}

int after_exec_start_workers(struct after_exec *after_exec, nanoseconds paused_at)
{
    struct proxy *proxy = &after_exec->daemon->proxy;
    int result = proxy_start_workers(proxy);
    // Each first tells epoll of its sockets, which is a good part of the pause.
    proxy_hear_from_workers(proxy);
    after_exec->pause += MAX(clock_now() - paused_at, 0);
    return result;
}

static int start_relaying(struct after_exec *after_exec)
{
    descriptors_close_all_on_exec();
    restore_daemon(after_exec);
    after_exec->connections = handover_take_relaying(&after_exec->restore);
    int result = after_exec_start_workers(after_exec, after_exec->saved.paused_at);
    handover_close_rest(&after_exec->state);
    return result;
}

static void announce(struct after_exec *after_exec)
{
    struct upgrade *upgrade = &after_exec->daemon->upgrade;
    if (after_exec->failure) {
        upgrade_note_failure(upgrade, after_exec->failure);
        return;
    }
    // This program has just read the conf on disk, and taken it.
    text_clear(&after_exec->daemon->reload.last_error);
    upgrade->successes++;
    log_always(
        LOG_LEVEL_INFO, "upgraded: spliced %s to " SPLICED_VERSION ", connections=%zu pause=%.1fms",
        after_exec->saved.version, after_exec->connections, to_seconds(after_exec->pause) * 1000);
    json_t *reply = json_pack("{sbss}", "upgraded", true, "version", SPLICED_VERSION);
    reply = json_with(reply, "connections", json_count(after_exec->connections));
    check_warnings_reply(after_exec->daemon, &upgrade->callers,
                         json_with(reply, "pause_seconds", json_seconds(after_exec->pause)));
}

static int take_over(struct after_exec *after_exec)
{
    struct failure failure;
    int result = restore(after_exec, &failure);
    if (result < 0) {
        after_exec_run_old_program(after_exec, failure.message);
    } else if ((result = start_relaying(after_exec)) < 0) {
        failure_set(&failure, result, "cannot start threads: %s", error_text(result));
        after_exec_roll_back(after_exec, failure.message);
    } else {
        return after_exec_load_conf(after_exec);
    }
    log_error("%s", failure.message);
    return result;
}

int after_exec_run(struct after_exec *after_exec, struct daemon *daemon)
{
    after_exec->daemon = daemon;
    int result = take_over(after_exec);
    if (result < 0) {
        if (after_exec->failure)
            log_error("%s; nor can the old one", after_exec->failure);
        if (after_exec->restore.proxy)
            handover_release(&after_exec->restore);
        return result;
    }
    handover_complete(&after_exec->restore);
    rollback_close(&after_exec->rollback);
    close_fd(&after_exec->state_fd);
    close_fd(&after_exec->access_log_fd);
    // The trial, and the programs of checks, may have ended before anyone listened.
    ev_feed_signal(SIGCHLD);
    announce(after_exec);
    after_exec_free(after_exec);
    trim_heap();
    return 0;
}

void after_exec_free(struct after_exec *after_exec)
{
    state_free(&after_exec->state);
    // It may hold keys.
    if (after_exec->text.data)
        explicit_bzero(after_exec->text.data, after_exec->text.length);
    text_free(&after_exec->text);
    free(after_exec->failure);
    after_exec->failure = NULL;
}
