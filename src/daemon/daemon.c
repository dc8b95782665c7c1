#include "daemon/daemon.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/auxv.h>

#include "daemon/control/control.h"
#include "daemon/http/endpoints.h"
#include "daemon/system/machine.h"
#include "daemon/system/pid_file.h"
#include "daemon/system/privileges.h"
#include "daemon/system/sandbox.h"
#include "daemon/upgrade/after_exec.h"
#include "spliced/base/timer.h"
#include "spliced/base/units.h"

static const int handled_signals[DAEMON_SIGNAL_COUNT] = {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2};

static void on_drained(struct proxy *proxy)
{
    if (CONTAINER_OF(proxy, struct daemon, proxy)->phase == DAEMON_DRAINING)
        ev_break(proxy->loop, EVBREAK_ALL);
}

static void give_up_draining(struct daemon *daemon, const char *why)
{
    log_info("%s: resetting %u connections", why, daemon->proxy.connections);
    ev_break(daemon->loop, EVBREAK_ALL);
}

static void on_drain_timeout(struct timeout *timeout)
{
    give_up_draining(CONTAINER_OF(timeout, struct daemon, drain_timeout),
                     "drain-timeout has passed");
}

static void drain(struct daemon *daemon)
{
    nanoseconds timeout = daemon_conf(daemon)->drain_timeout;
    daemon->phase = DAEMON_DRAINING;
    proxy_drain(&daemon->proxy, on_drained);
    log_info("draining %u connections (drain-timeout %s); signal again to stop at once",
             daemon->proxy.connections, duration_text(timeout).text);
    timeout_start(daemon->loop, &daemon->drain_timeout, clock_now(), timeout);
}

static void on_drain_delay_over(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    drain(CONTAINER_OF(timer, struct daemon, drain_delay));
}

// A balancer in front of us needs time to see /healthz fail, and sends clients until it does.
static void delay_drain(struct daemon *daemon, nanoseconds delay)
{
    daemon->phase = DAEMON_DELAYING_DRAIN;
    daemon->proxy.on_drained = on_drained;
    daemon->proxy.is_draining = true;
    log_info("stopping, but still accepting (drain-delay %s); signal again to stop at once",
             duration_text(delay).text);
    timer_restart(daemon->loop, &daemon->drain_delay, delay);
}

static void stop(struct daemon *daemon)
{
    if (daemon->phase != DAEMON_SERVING) {
        give_up_draining(daemon, "told again to stop");
        return;
    }
    nanoseconds delay = daemon_conf(daemon)->drain_delay;
    upgrade_call_off(&daemon->upgrade, "spliced is shutting down");
    notify_stopping(&daemon->notify);
    if (delay == 0 || delay == DURATION_OFF)
        drain(daemon);
    else
        delay_drain(daemon, delay);
}

static void on_signal(UNUSED struct ev_loop *loop, ev_signal *watcher, UNUSED int events)
{
    struct daemon *daemon = watcher->data;
    if (watcher->signum == SIGTERM || watcher->signum == SIGINT)
        stop(daemon);
    else if (watcher->signum == SIGHUP)
        reload_ask(&daemon->reload, NULL);
    else if (watcher->signum == SIGUSR1)
        reopen_ask(&daemon->reopen, daemon);
    else
        upgrade_ask(&daemon->upgrade, NULL);
}

void daemon_hold_signals(void)
{
    sigset_t held;
    sigemptyset(&held);
    for (size_t i = 0; i < DAEMON_SIGNAL_COUNT; i++) {
        // TERM and INT may end a start-up at once, but the kernel would drop them for PID 1.
        bool stops = handled_signals[i] == SIGTERM || handled_signals[i] == SIGINT;
        if (!stops || getpid() == 1)
            sigaddset(&held, handled_signals[i]);
    }
    pthread_sigmask(SIG_BLOCK, &held, NULL);
#ifdef __SANITIZE_THREAD__
    // GCC 12's ThreadSanitizer loses a signal that comes while it prepares a thread's first
    // blocking call. So that call is made here, where no handler can run.
    poll(NULL, 0, 0);
#endif
}

void daemon_block_signals(bool blocks)
{
    sigset_t watched;
    sigemptyset(&watched);
    for (size_t i = 0; i < DAEMON_SIGNAL_COUNT; i++)
        sigaddset(&watched, handled_signals[i]);
    if (!blocks)
        sigaddset(&watched, SIGCHLD);
    pthread_sigmask(blocks ? SIG_BLOCK : SIG_UNBLOCK, &watched, NULL);
}

void daemon_give_up(struct daemon *daemon)
{
    daemon->has_given_up = true;
    ev_break(daemon->loop, EVBREAK_ALL);
}

// The default loop reaps every child by itself, as PID 1 must. libev leaves the mask as it is.
static void watch_signals(struct daemon *daemon)
{
    // splice has no flag against SIGPIPE, and a capture may grow to the file size limit.
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    for (size_t i = 0; i < DAEMON_SIGNAL_COUNT; i++) {
        ev_signal_init(&daemon->signals[i], on_signal, handled_signals[i]);
        daemon->signals[i].data = daemon;
        ev_signal_start(daemon->loop, &daemon->signals[i]);
    }
}

static int explain_threads(int result, struct failure *failure)
{
    return result < 0 ? failure_set(failure, result, "cannot start threads: %s", error_text(result))
                      : 0;
}

static int set_up(struct daemon *daemon, struct change *change)
{
    struct failure *failure = &change->failure;
    unsigned workers = change->conf->workers ? change->conf->workers : machine_usable_cpus();
    int result = proxy_init(&daemon->proxy, daemon->loop, workers);
    notify_init(&daemon->notify, &daemon->proxy);
    if (result < 0)
        return failure_set(failure, result, "cannot set up %u workers: %s", workers,
                           error_text(result));
    if ((result = change_resolve(change)) < 0 || (result = change_bind(change)) < 0 ||
        (result = change_write_pid_file(change)) < 0 ||
        (result = privileges_drop(change->plan, failure)) < 0 ||
        (result = sandbox_enter(change->conf, failure)) < 0 ||
        (result = explain_threads(log_start(), failure)) < 0 ||
        (result = change_open_files(change)) < 0 || (result = change_commit(change)) < 0)
        return result;
    return explain_threads(proxy_start_workers(&daemon->proxy), failure);
}

static int start(struct daemon *daemon, struct loaded_conf *loaded_conf)
{
    struct change change;
    change_init(&change, daemon, loaded_conf);
    int result = set_up(daemon, &change);
    if (result < 0)
        log_error("%s", change.failure.message);
    change_free(&change);
    if (result == 0)
        log_always(LOG_LEVEL_INFO,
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
    if (reload_free(&daemon->reload) < 0 || reopen_free(&daemon->reopen) < 0) {
        log_error("a file has not answered for seconds; exiting without waiting for it");
        log_stop();
        _exit(EXIT_FAILURE);
    }
    upgrade_free(&daemon->upgrade);
    request_server_free(&daemon->control);
    request_server_free(&daemon->metrics);
    notify_free(&daemon->notify);
    proxy_free(&daemon->proxy);
    log_stop();
    // A late signal must find neither the loop gone nor its default action.
    for (size_t i = 0; i < DAEMON_SIGNAL_COUNT; i++)
        signal(handled_signals[i], SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    ev_loop_destroy(daemon->loop);
}

int daemon_run(const struct options *options, struct loaded_conf *loaded_conf,
               struct after_exec *after_exec)
{
    machine_raise_descriptor_limit();
    log_init(loaded_conf ? loaded_conf->conf->log_level : LOG_LEVEL_INFO);
    struct daemon daemon = {
        .options = options,
        .loop = ev_default_loop(EVBACKEND_EPOLL | EVFLAG_NOENV),
        .started_at = clock_now(),
        .started_at_wall = clock_wall(),
    };
    if (!daemon.loop) {
        log_error("cannot make an event loop: %s", error_text(errno));
        if (after_exec)
            after_exec_run_old_program(after_exec, "cannot make an event loop");
        loaded_conf_drop(loaded_conf);
        return EXIT_FAILURE;
    }
    ev_init(&daemon.drain_delay, on_drain_delay_over);
    timeout_init(&daemon.drain_timeout, on_drain_timeout);
    request_server_init(&daemon.control, daemon.loop, &control_protocol, &daemon);
    request_server_init(&daemon.metrics, daemon.loop, &metrics_protocol, &daemon);
    reload_init(&daemon.reload, &daemon);
    upgrade_init(&daemon.upgrade, &daemon);
    // As it was given to exec, so that an upgrade follows a link that has since been changed.
    const char *program = (const char *)getauxval(AT_EXECFN); // NOLINT(performance-no-int-to-ptr)
    daemon.upgrade.program = program ? strdup(program) : NULL;
    watch_signals(&daemon);

    int result = after_exec ? after_exec_run(after_exec, &daemon) : start(&daemon, loaded_conf);
    if (result == 0) {
        daemon_block_signals(false);
        notify_ready(&daemon.notify, "Serving");
        ev_run(daemon.loop, 0);
    }
    shut_down(&daemon);
    return result == 0 && !daemon.has_given_up ? EXIT_SUCCESS : EXIT_FAILURE;
}
