// Takes over the state, gets traffic flowing, and reports once the conf is in force.
#include "spliced/daemon/succession.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>

#include "spliced/base/descriptors.h"
#include "spliced/base/file.h"
#include "spliced/daemon/check_warnings.h"
#include "spliced/daemon/control.h"
#include "spliced/daemon/privileges.h"
#include "spliced/upgrade/handover.h"

static int read_state(struct succession *succession, unsigned *workers, struct failure *failure)
{
    struct text *text = &succession->text;
    int result = memory_file_read(succession->state_fd, text);
    if (result < 0)
        return failure_set(failure, result, "cannot read the state: %s", error_text(result));
    if ((result = state_parse(text->data, text->length, &succession->state, failure)) < 0 ||
        (result = handover_open(&succession->state, workers, failure)) < 0)
        return result;
    return saved_daemon_load(&succession->state, &succession->saved, failure);
}

static int restore_access_log(struct succession *succession, enum access_format format)
{
    struct access_log *log = &succession->daemon->proxy.access_log;
    int former = succession->access_log_fd =
        saved_daemon_take(&succession->state, "access_log", &(size_t){0});
    if (former < 0 && succession->saved.dropped_access_lines == 0)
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
static int restore_settings(struct succession *succession)
{
    struct proxy *proxy = &succession->daemon->proxy;
    struct former_settings settings;
    int result = way_back_read_settings(&succession->way_back, &settings);
    if (result < 0)
        return result;
    log_set_level(settings.log_level);
    pool_budget_set(&proxy->budget, settings.pipe_size, proxy->worker_count,
                    (unsigned)getdtablesize());
    result = log_start();
    return result < 0 ? result : restore_access_log(succession, settings.access_format);
}

// Moves no byte and closes nothing, so after a failure the state is still good.
static int restore(struct succession *succession, struct failure *failure)
{
    struct daemon *daemon = succession->daemon;
    unsigned workers = 1;
    int read_result = read_state(succession, &workers, failure);
    int result = proxy_init(&daemon->proxy, daemon->loop, read_result < 0 ? 1 : workers);
    notify_init(&daemon->notify, &daemon->proxy);
    if (read_result < 0)
        return read_result;
    if (result < 0)
        return failure_set(failure, result, "cannot set up %u workers: %s", workers,
                           error_text(result));
    // Before any thread inherits that.
    privileges_pass_on(&succession->saved.conf, false);
    if ((result = restore_settings(succession)) < 0)
        return failure_set(failure, result, "cannot start the logs: %s", error_text(result));
    succession->restore = (struct restore){.proxy = &daemon->proxy,
                                           .finishers = &daemon->upgrade.finishers,
                                           .state = &succession->state,
                                           .workers = workers,
                                           .failure = failure,
                                           .paused_at = succession->saved.paused_at};
    result = saved_daemon_adopt_sockets(daemon, &succession->state, failure);
    return result < 0 ? result : handover_load(&succession->restore);
}

static void restore_daemon(struct succession *succession)
{
    struct daemon *daemon = succession->daemon;
    const struct saved_daemon *saved = &succession->saved;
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
    for (int fd; (fd = saved_daemon_take(&succession->state, "caller", &at)) >= 0;) {
        struct request *caller = request_adopt(&daemon->control, fd);
        if (caller)
            list_append(&daemon->upgrade.callers, &caller->waiting);
    }
}

int succession_start_workers(struct succession *succession, nanoseconds paused_at)
{
    struct proxy *proxy = &succession->daemon->proxy;
    int result = proxy_start_workers(proxy);
    // Each first tells epoll of its sockets, which is a good part of the pause.
    proxy_hear_from_workers(proxy);
    succession->pause += MAX(clock_now() - paused_at, 0);
    return result;
}

static int start_relaying(struct succession *succession)
{
    descriptors_seal_all();
    restore_daemon(succession);
    succession->connections = handover_take_relaying(&succession->restore);
    int result = succession_start_workers(succession, succession->saved.paused_at);
    handover_close_rest(&succession->state);
    return result;
}

static void announce(struct succession *succession)
{
    struct upgrade *upgrade = &succession->daemon->upgrade;
    if (succession->failure) {
        upgrade_note_failure(upgrade, succession->failure);
        return;
    }
    // This program has just read the conf on disk, and taken it.
    text_clear(&succession->daemon->reload.last_error);
    upgrade->successes++;
    log_always(
        LOG_LEVEL_INFO, "upgraded: spliced %s to " SPLICED_VERSION ", connections=%zu pause=%.1fms",
        succession->saved.version, succession->connections, to_seconds(succession->pause) * 1000);
    json_t *reply = json_pack("{sbss}", "upgraded", true, "version", SPLICED_VERSION);
    reply = json_with(reply, "connections", json_count(succession->connections));
    check_warnings_reply(succession->daemon, &upgrade->callers,
                         json_with(reply, "pause_seconds", json_seconds(succession->pause)));
}

static int take_over(struct succession *succession)
{
    struct failure failure;
    int result = restore(succession, &failure);
    if (result < 0) {
        succession_exec_old(succession, failure.message);
    } else if ((result = start_relaying(succession)) < 0) {
        failure_set(&failure, result, "cannot start threads: %s", error_text(result));
        succession_go_back(succession, failure.message);
    } else {
        return succession_load_conf(succession);
    }
    log_error("%s", failure.message);
    return result;
}

int succession_run(struct succession *succession, struct daemon *daemon)
{
    succession->daemon = daemon;
    int result = take_over(succession);
    if (result < 0) {
        if (succession->failure)
            log_error("%s; nor can the old one", succession->failure);
        if (succession->restore.proxy)
            handover_release(&succession->restore);
        return result;
    }
    handover_complete(&succession->restore);
    way_back_close(&succession->way_back);
    close_fd(&succession->state_fd);
    close_fd(&succession->access_log_fd);
    // The trial, and the programs of checks, may have ended before anyone listened.
    ev_feed_signal(SIGCHLD);
    announce(succession);
    succession_free(succession);
    trim_heap();
    return 0;
}

void succession_free(struct succession *succession)
{
    state_free(&succession->state);
    // It may hold keys.
    if (succession->text.data)
        explicit_bzero(succession->text.data, succession->text.length);
    text_free(&succession->text);
    free(succession->failure);
    succession->failure = NULL;
}
