// How the new program starts after an upgrade's exec (upgrade.c). after_exec_start lists the steps.
//
// Open connections come first: the program restores them from the state and starts the workers,
// before it reads its conf. New clients wait in the kernel's queue until the conf is in force
// (after_exec_conf.c).
//
// If the new program cannot start, it execs the old program again (after_exec_rollback.c). The old
// program then takes these same steps, with the conf that it had in force.
#include "daemon/upgrade/after_exec.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>

#include "daemon/check_warnings.h"
#include "daemon/system/privileges.h"
#include "daemon/upgrade/upgrade.h"
#include "spliced/base/descriptors.h"
#include "spliced/base/file.h"
#include "spliced/proxy/recent/recent_list.h"
#include "spliced/upgrade/handover.h"

static int read_state(struct after_exec *after_exec, unsigned *workers, struct failure *failure)
{
    struct text *text = &after_exec->text;
    int result = memory_file_read(after_exec->inherited.state_fd, text);
    if (result < 0)
        return failure_set(failure, result, "cannot read the state: %s", error_text(result));
    if ((result = state_parse(text->data, text->length, &after_exec->state, failure)) < 0 ||
        (result = handover_open(&after_exec->state, workers, failure)) < 0)
        return result;
    return saved_daemon_load(&after_exec->state, &after_exec->saved, failure);
}

static int restore_log(const struct former_settings *settings)
{
    log_set_format(settings->log_format);
    int result = log_start();
    if (result < 0 || !syslog_target_is_set(&settings->log_target))
        return result;
    int fd = log_open(&settings->log_target);
    if (fd >= 0)
        log_switch(fd, &settings->log_target);
    return MIN(fd, 0);
}

static int restore_access_log(struct after_exec *after_exec,
                              const struct access_log_settings *settings)
{
    struct access_log *log = &after_exec->daemon->proxy.access_log;
    int former = after_exec->access_log_fd =
        saved_daemon_take(&after_exec->state, "access_log", &(size_t){0});
    bool is_syslog = syslog_target_is_set(&settings->syslog);
    bool is_on = is_syslog || former >= 0;
    if (!is_on && after_exec->saved.dropped_access_lines == 0)
        return 0;
    // A stalled log is passed on without its descriptor, but its count of dropped lines needs a
    // writer.
    AUTO_CLOSE int fd = is_syslog    ? syslog_open(&settings->syslog)
                        : former < 0 ? open("/dev/null", O_WRONLY | O_CLOEXEC)
                                     : fcntl(former, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return is_syslog ? fd : -errno;
    int result = access_log_prepare(log, fd);
    if (result == 0 && is_on)
        access_log_switch(log, take_fd(&fd), settings);
    return result;
}

// The logs and pipes keep their old settings until the conf is loaded.
static int restore_settings(struct after_exec *after_exec)
{
    struct proxy *proxy = &after_exec->daemon->proxy;
    struct former_settings settings;
    int result = rollback_read_settings(&after_exec->inherited.rollback, &settings);
    if (result < 0)
        return result;
    log_set_level(settings.log_level);
    pool_budget_set(&proxy->budget, settings.pipe_size, proxy->worker_count,
                    (unsigned)getdtablesize());
    result = restore_log(&settings);
    return result < 0 ? result : restore_access_log(after_exec, &settings.access_log);
}

// Relays nothing and closes nothing, so the state is still valid for a rollback if this fails.
static int restore(struct after_exec *after_exec, struct failure *failure)
{
    struct daemon *daemon = after_exec->daemon;
    unsigned workers = 1;
    int result = read_state(after_exec, &workers, failure);
    if (result < 0) {
        // The shutdown expects an initialized proxy.
        daemon_init_proxy(daemon, 1, &(struct failure){0});
        return result;
    }
    if ((result = daemon_init_proxy(daemon, workers, failure)) < 0)
        return result;
    // This must come before any thread starts and inherits the capabilities.
    privileges_keep_on_exec(&after_exec->saved.conf, false);
    if ((result = restore_settings(after_exec)) < 0)
        return failure_set(failure, result, "cannot start the logs: %s", error_text(result));
    after_exec->restore = (struct restore){.proxy = &daemon->proxy,
                                           .finishers = &daemon->finishers,
                                           .state = &after_exec->state,
                                           .workers = workers,
                                           .failure = failure,
                                           .paused_at = after_exec->saved.paused_at};
    history_load(&daemon->page.history, &after_exec->state);
    result = saved_daemon_adopt_sockets(daemon, &after_exec->state, failure);
    return result < 0 ? result : handover_load(&after_exec->restore);
}

static void restore_counts_and_callers(struct after_exec *after_exec)
{
    struct daemon *daemon = after_exec->daemon;
    const struct saved_daemon *saved = &after_exec->saved;
    daemon->started_at = MIN(saved->started_at, clock_now());
    daemon->started_at_wall = saved->started_at_wall;
    daemon->reloads.successes = saved->reloads;
    daemon->reloads.failures = saved->failed_reloads;
    daemon->upgrades.successes = saved->upgrades;
    daemon->upgrades.failures = saved->failed_upgrades;
    if (saved->reload_error)
        text_add(&daemon->reloads.last_error, saved->reload_error);
    line_writer_count_drops(log_writer(), saved->dropped_log_lines);
    if (daemon->proxy.access_log.writer)
        line_writer_count_drops(daemon->proxy.access_log.writer, saved->dropped_access_lines);
    // A rollback execs a descriptor, so the kernel does not know the program's path or name.
    char *copy = saved->program ? strdup(saved->program) : NULL;
    if (copy) {
        free(daemon->program);
        daemon->program = copy;
        prctl(PR_SET_NAME, file_base_name(saved->program), 0L, 0L, 0L);
    }
    size_t at = 0;
    for (int fd; (fd = saved_daemon_take(&after_exec->state, "caller", &at)) >= 0;) {
        struct request *caller = request_adopt(&daemon->control, fd);
        if (caller)
            list_append(&daemon->upgrade_callers, &caller->waiting);
    }
}

int after_exec_start_workers(struct after_exec *after_exec, nanoseconds paused_at)
{
    struct proxy *proxy = &after_exec->daemon->proxy;
    int result = proxy_start_workers(proxy);
    // Each worker first adds its sockets to epoll, which is a large part of the pause.
    proxy_hear_from_workers(proxy);
    after_exec->pause += MAX(clock_now() - paused_at, 0);
    return result;
}

static void report_outcome(struct after_exec *after_exec)
{
    struct daemon *daemon = after_exec->daemon;
    if (after_exec->inherited.failure) {
        upgrade_report_failure(daemon, after_exec->inherited.failure);
        return;
    }
    // This program has just accepted the conf on disk, so an earlier reload error no longer
    // applies.
    text_clear(&daemon->reloads.last_error);
    daemon->upgrades.successes++;
    log_event_always(
        LOG_LEVEL_INFO,
        LOG_EVENT("upgrade", LOG_WORD("result", "success"),
                  LOG_WORD("from", after_exec->saved.version), LOG_WORD("to", SPLICED_VERSION),
                  LOG_COUNT("connections", after_exec->connections),
                  LOG_SECONDS("pause_seconds", after_exec->pause)),
        "upgraded: spliced %s to " SPLICED_VERSION ", connections=%zu pause=%.1fms",
        after_exec->saved.version, after_exec->connections, to_seconds(after_exec->pause) * 1000);
    json_t *reply = json_pack("{sbss}", "upgraded", true, "version", SPLICED_VERSION);
    reply = json_with(reply, "connections", json_count(after_exec->connections));
    check_warnings_reply(daemon, &daemon->upgrade_callers,
                         json_with(reply, "pause_seconds", json_seconds(after_exec->pause)));
}

// The next two steps return only if they succeed, or if the rollback fails too.
static int restore_or_roll_back(struct after_exec *after_exec)
{
    struct failure failure;
    int result = restore(after_exec, &failure);
    if (result < 0) {
        after_exec_run_old_program(after_exec, failure.message);
        log_error("%s", failure.message);
    }
    return result;
}

static int relay_or_roll_back(struct after_exec *after_exec)
{
    descriptors_close_all_on_exec();
    restore_counts_and_callers(after_exec);
    after_exec->connections = handover_restore_relaying(&after_exec->restore);
    int result = after_exec_start_workers(after_exec, after_exec->saved.paused_at);
    recent_list_finish_load(after_exec->restore.proxy->recent);
    handover_close_unused(&after_exec->state);
    if (result < 0) {
        struct failure failure;
        failure_set(&failure, result, "cannot start threads: %s", error_text(result));
        after_exec_roll_back(after_exec, failure.message);
        log_error("%s", failure.message);
    }
    return result;
}

int after_exec_start(struct after_exec *after_exec, struct daemon *daemon)
{
    after_exec->daemon = daemon;
    int result = restore_or_roll_back(after_exec);
    if (result == 0)
        result = relay_or_roll_back(after_exec);
    if (result == 0)
        result = after_exec_load_conf(after_exec);
    if (result < 0) {
        if (after_exec->inherited.failure)
            log_error("%s; nor can the old one", after_exec->inherited.failure);
        if (after_exec->restore.proxy)
            handover_release(&after_exec->restore);
        return result;
    }
    // From here on, there is no rollback.
    handover_complete(&after_exec->restore);
    rollback_close(&after_exec->inherited.rollback);
    close_fd(&after_exec->inherited.state_fd);
    close_fd(&after_exec->access_log_fd);
    // The dry run and check programs may have exited before this program watched SIGCHLD.
    ev_feed_signal(SIGCHLD);
    report_outcome(after_exec);
    after_exec_free(after_exec);
    trim_heap();
    return 0;
}

bool after_exec_detect(struct after_exec *after_exec, const struct options *options)
{
    *after_exec = (struct after_exec){.options = options, .access_log_fd = -1};
    return exec_take_inherited(&after_exec->inherited);
}

void after_exec_free(struct after_exec *after_exec)
{
    state_free(&after_exec->state);
    // The state may hold keys.
    if (after_exec->text.data)
        explicit_bzero(after_exec->text.data, after_exec->text.length);
    text_free(&after_exec->text);
    free(after_exec->inherited.failure);
    after_exec->inherited.failure = NULL;
}
