// The main thread: start-up, signals and shutdown.
#pragma once

#include "daemon/options.h"
#include "daemon/reload.h"
#include "daemon/reopen.h"
#include "daemon/system/notify.h"
#include "daemon/upgrade/upgrade.h"

#define DAEMON_SIGNAL_COUNT 5

struct daemon {
    const struct options *options;
    struct ev_loop *loop;
    nanoseconds started_at, started_at_wall;
    struct proxy proxy;
    struct request_server control, metrics;
    struct reload reload;
    struct reopen reopen;
    struct upgrade upgrade;
    struct notify notify;
    ev_signal signals[DAEMON_SIGNAL_COUNT];
    enum {
        DAEMON_SERVING,
        DAEMON_DELAYING_DRAIN, // it reports that it drains, but still accepts
        DAEMON_DRAINING,
    } phase;
    ev_timer drain_delay;
    struct timeout drain_timeout;
    bool has_given_up;
};

// Holds back signals that must neither kill us nor be lost before daemon_run can handle them.
void daemon_hold_signals(void);

void daemon_block_signals(bool blocks);

// Serves until told to stop. Drops the keyring, and returns the exit status. A fresh start has
// no succession, and a successor has no keyring yet.
struct after_exec;
int daemon_run(const struct options *options, struct loaded_conf *loaded_conf,
               struct after_exec *after_exec);

// Makes it shut down, and exit as a failure.
void daemon_give_up(struct daemon *daemon);

// NULL until start-up has committed.
static inline const struct conf *daemon_conf(const struct daemon *daemon)
{
    return daemon->proxy.plan ? daemon->proxy.plan->conf : NULL;
}
