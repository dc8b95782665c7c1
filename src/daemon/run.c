// The daemon's main thread. Workers relay the traffic; this thread does everything else.
//
// There are two ways to start. first_start binds the sockets, drops privileges and starts the
// workers. After an upgrade, after_exec_start (upgrade/after_exec.c) takes over the old program's
// sockets and connections instead. Then the main loop serves the control socket (control/), the
// HTTP thread's orders for reports (http/) and these signals:
//
//   HUP        reloads the conf (reload.c)
//   USR1       reopens the access log and the captures (reopen.c)
//   USR2       replaces the program (upgrade/upgrade.c)
//   TERM, INT  start a graceful shutdown; a second one stops at once
//
// A graceful shutdown keeps accepting for `drain-delay`, then waits for the open connections for at
// most `drain-timeout`. Work that may block, such as reading a file, runs on a job's thread.
#include "daemon/run.h"

#include <errno.h>
#include <signal.h>
#include <sys/auxv.h>

#include "daemon/check_warnings.h"
#include "daemon/conf_watch.h"
#include "daemon/control/control.h"
#include "daemon/reload.h"
#include "daemon/reopen.h"
#include "daemon/system/machine.h"
#include "daemon/system/pid_file.h"
#include "daemon/system/privileges.h"
#include "daemon/system/sandbox.h"
#include "daemon/system/signals.h"
#include "daemon/upgrade/upgrade.h"
#include "spliced/base/loop.h"
#include "spliced/base/timer.h"
#include "spliced/base/units.h"
#include "spliced/proxy/lifecycle.h"
#include "spliced/upgrade/finisher/parent.h"

struct run {
    struct daemon daemon;
    struct reload reload;
    struct conf_watch conf_watch;
    struct reopen reopen;
    struct upgrade upgrade;
    ev_signal signals[HANDLED_SIGNAL_COUNT];
    enum {
        RUN_SERVING,
        RUN_DELAYING_DRAIN, // reports that it is draining, but still accepts
        RUN_DRAINING,
    } phase;
    ev_timer drain_delay;
    struct timeout drain_timeout;
};

static void on_drained(struct proxy *proxy)
{
    if (CONTAINER_OF(proxy, struct run, daemon.proxy)->phase == RUN_DRAINING)
        ev_break(proxy->loop, EVBREAK_ALL);
}

static void stop_now(struct run *run, const char *why)
{
    log_info("%s: resetting %u connections", why, run->daemon.proxy.connections);
    ev_break(run->daemon.loop, EVBREAK_ALL);
}

static void on_drain_timeout(struct timeout *timeout)
{
    stop_now(CONTAINER_OF(timeout, struct run, drain_timeout), "drain-timeout has passed");
}

static void drain(struct run *run)
{
    struct daemon *daemon = &run->daemon;
    nanoseconds timeout = daemon_conf(daemon)->drain_timeout;
    run->phase = RUN_DRAINING;
    proxy_drain(&daemon->proxy, on_drained);
    log_info("draining %u connections (drain-timeout %s); signal again to stop at once",
             daemon->proxy.connections, duration_text(timeout).text);
    timeout_start(daemon->loop, &run->drain_timeout, clock_now(), timeout);
}

static void on_drain_delay_over(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    drain(CONTAINER_OF(timer, struct run, drain_delay));
}

// A load balancer in front of us keeps sending clients until it has seen /healthz fail.
static void delay_drain(struct run *run, nanoseconds delay)
{
    run->phase = RUN_DELAYING_DRAIN;
    run->daemon.proxy.on_drained = on_drained;
    run->daemon.proxy.is_draining = true;
    log_info("stopping, but still accepting (drain-delay %s); signal again to stop at once",
             duration_text(delay).text);
    timer_restart(run->daemon.loop, &run->drain_delay, delay);
}

static void stop(struct run *run)
{
    if (run->phase != RUN_SERVING) {
        stop_now(run, "told again to stop");
        return;
    }
    nanoseconds delay = daemon_conf(&run->daemon)->drain_delay;
    run->daemon.http.is_draining = true;
    upgrade_cancel(&run->upgrade, "spliced is shutting down");
    notify_stopping(&run->daemon.notify);
    if (delay == 0 || delay == DURATION_OFF)
        drain(run);
    else
        delay_drain(run, delay);
}

static void on_signal(UNUSED struct ev_loop *loop, ev_signal *watcher, UNUSED int events)
{
    struct run *run = watcher->data;
    if (watcher->signum == SIGTERM || watcher->signum == SIGINT)
        stop(run);
    else if (watcher->signum == SIGHUP)
        reload_ask(&run->reload, NULL);
    else if (watcher->signum == SIGUSR1)
        reopen_ask(&run->reopen);
    else
        upgrade_ask(&run->upgrade, NULL);
}

// libev's default loop reaps every child, as PID 1 must. libev does not change the signal mask.
static void watch_signals(struct run *run)
{
    // splice has no flag to suppress SIGPIPE, and a capture may reach the file size limit.
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    for (size_t i = 0; i < HANDLED_SIGNAL_COUNT; i++) {
        ev_signal_init(&run->signals[i], on_signal, handled_signals[i]);
        run->signals[i].data = run;
        ev_signal_start(run->daemon.loop, &run->signals[i]);
    }
}

// Initializes all but the proxy, which needs the number of workers.
static void init(struct run *run, const struct options *options, struct ev_loop *loop)
{
    // The path as exec got it, so that an upgrade follows a symbolic link that has changed since.
    const char *program = (const char *)getauxval(AT_EXECFN); // NOLINT(performance-no-int-to-ptr)
    struct daemon *daemon = &run->daemon;
    *run = (struct run){.reopen.daemon = daemon};
    *daemon = (struct daemon){
        .options = options,
        .loop = loop,
        .program = program ? strdup(program) : NULL,
        .started_at = clock_now(),
        .started_at_wall = clock_wall(),
        .reload = &run->reload,
        .reopen = &run->reopen,
        .upgrade = &run->upgrade,
    };
    list_init(&daemon->upgrade_callers);
    list_init(&daemon->held_replies);
    list_init(&daemon->finishers);
    const unsigned *max_requests = &daemon->proxy.max_requests;
    request_server_init(&daemon->control, loop, &control_protocol, daemon, max_requests);
    http_service_init(&daemon->http, daemon);
    reload_init(&run->reload, daemon);
    upgrade_init(&run->upgrade, daemon);
    ev_init(&run->drain_delay, on_drain_delay_over);
    timeout_init(&run->drain_timeout, on_drain_timeout);
    watch_signals(run);
}

static int explain_threads(int result, struct failure *failure)
{
    return result < 0 ? failure_set(failure, result, "cannot start threads: %s", error_text(result))
                      : 0;
}

// Returns 0, or a negative errno after logging the reason.
static int first_start(struct daemon *daemon, struct loaded_conf *loaded_conf)
{
    struct change change;
    struct failure *failure = &change.failure;
    change_init(&change, daemon, loaded_conf);
    int result = daemon_init_proxy(daemon, change_worker_count(change.conf), failure);
    // These steps may need root.
    if (result == 0)
        result = change_resolve(&change);
    if (result == 0)
        result = change_bind(&change);
    if (result == 0)
        result = change_write_pid_file(&change);
    // These two must come before the first thread.
    if (result == 0)
        result = privileges_drop(change.plan, failure);
    if (result == 0)
        result = sandbox_enter(change.conf, failure);
    // These steps run as the conf's user.
    if (result == 0)
        result = explain_threads(log_start(), failure);
    if (result == 0)
        result = change_open_files(&change);
    // Until the commit, the log goes to stderr.
    if (result == 0) {
        log_lines(LOG_LEVEL_WARN, "", text_string(&change.report));
        result = change_commit(&change);
    }
    if (result == 0)
        result = explain_threads(proxy_start_workers(&daemon->proxy), failure);
    // Whoever started the daemon must see a failure on stderr too.
    if (result < 0 && log_is_syslog()) {
        log_error("%s", failure->message);
        log_stop();
    }
    if (result < 0)
        log_error("%s", failure->message);
    change_free(&change);
    if (result == 0)
        log_event_always(LOG_LEVEL_INFO, LOG_EVENT("ready", LOG_WORD("version", SPLICED_VERSION)),
                         "ready: spliced " SPLICED_VERSION
                         ", listeners=%zu workers=%u max-connections=%u",
                         daemon_conf(daemon)->listener_count, daemon->proxy.worker_count,
                         daemon->proxy.max_connections);
    return result;
}

static void shut_down(struct daemon *daemon)
{
    if (daemon_conf(daemon))
        pid_file_remove(daemon_conf(daemon)->pid_file);
    check_warnings_flush(daemon);
    if (reload_free(daemon->reload) < 0 || reopen_free(daemon->reopen) < 0) {
        log_error("a file has not answered for seconds; exiting without waiting for it");
        log_stop();
        _exit(EXIT_FAILURE);
    }
    upgrade_cancel(daemon->upgrade, "spliced is shutting down");
    finishers_end(&daemon->finishers);
    request_server_free(&daemon->control);
    http_service_free(&daemon->http);
    page_free(daemon);
    notify_free(&daemon->notify);
    proxy_free(&daemon->proxy);
    text_free(&daemon->reloads.last_error);
    text_free(&daemon->upgrades.last_error);
    free(daemon->program);
    log_stop();
    // A late signal must neither reach the destroyed loop nor kill the process.
    for (size_t i = 0; i < HANDLED_SIGNAL_COUNT; i++)
        signal(handled_signals[i], SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    ev_loop_destroy(daemon->loop);
}

int daemon_run(const struct options *options, struct loaded_conf *loaded_conf,
               struct after_exec *after_exec)
{
    machine_raise_descriptor_limit();
    log_init(loaded_conf ? loaded_conf->conf->log_level : LOG_LEVEL_INFO);
    if (loaded_conf && loaded_conf->conf->log)
        log_set_format(loaded_conf->conf->log->format);
    struct ev_loop *loop = loop_new_main();
    if (!loop) {
        log_error("cannot make an event loop: %s", error_text(errno));
        if (after_exec)
            after_exec_run_old_program(after_exec, "cannot make an event loop");
        loaded_conf_drop(loaded_conf);
        return EXIT_FAILURE;
    }
    struct run run;
    struct daemon *daemon = &run.daemon;
    init(&run, options, loop);
    int result =
        after_exec ? after_exec_start(after_exec, daemon) : first_start(daemon, loaded_conf);
    if (result == 0) {
        signals_block(false);
        notify_ready(&daemon->notify, "Serving");
        if (options->watches_conf)
            conf_watch_start(&run.conf_watch, daemon);
        ev_run(loop, 0);
    }
    shut_down(daemon);
    return result < 0 ? EXIT_FAILURE : daemon->exit_status;
}
