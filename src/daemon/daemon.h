// What the parts of the daemon share. It belongs to the main thread. run.c says how they fit.
#pragma once

#include "daemon/http/service.h"
#include "daemon/options.h"
#include "daemon/page/page.h"
#include "daemon/request/server.h"
#include "daemon/system/notify.h"
#include "spliced/proxy/plan.h"

// How the reloads, or the upgrades, have ended.
struct outcomes {
    uint64_t successes, failures;
    struct text last_error; // empty if the last one succeeded
};

struct daemon {
    const struct options *options;
    struct ev_loop *loop;
    char *program; // the path by which the first program was started; an upgrade runs it
    nanoseconds started_at, started_at_wall;
    struct proxy proxy;
    struct request_server control;
    struct http_service http;
    struct page page;
    struct notify notify;

    struct reload *reload;
    struct reopen *reopen;
    struct upgrade *upgrade;
    struct outcomes reloads, upgrades;
    struct list upgrade_callers; // requests that wait for the upgrade to end
    struct list held_replies;    // see check_warnings.h
    struct list finishers;
    int exit_status;
};

// The proxy and the notifier must be freed even if this fails.
int daemon_init_proxy(struct daemon *daemon, unsigned workers, struct failure *failure);

// The conf in force. NULL until start-up has committed one.
static inline const struct conf *daemon_conf(const struct daemon *daemon)
{
    return daemon->proxy.plan ? daemon->proxy.plan->conf : NULL;
}
