#include "daemon/reopen.h"

#include <errno.h>

#include "daemon/daemon.h"

static void open_log(struct job *job)
{
    struct reopen *reopen = CONTAINER_OF(job, struct reopen, job);
    reopen->fd = access_log_open(conf_access_log(reopen->conf), &reopen->failure);
}

static void release(struct reopen *reopen)
{
    if (reopen->conf)
        close_fd(&reopen->fd);
    conf_release(reopen->conf);
    reopen->conf = NULL;
}

static void on_log_open(struct job *job)
{
    struct reopen *reopen = CONTAINER_OF(job, struct reopen, job);
    struct daemon *daemon = reopen->daemon;
    if (reopen->conf != daemon_conf(daemon)) {
        reopen->is_asked_again = true;
    } else if (reopen->fd < 0) {
        log_error("%s; lines still go to the old file", reopen->failure.message);
    } else {
        struct access_log_settings settings = access_log_settings_of(conf_access_log(reopen->conf));
        access_log_switch(&daemon->proxy.access_log, take_fd(&reopen->fd), &settings);
        log_info("reopened the access log");
    }
    release(reopen);
    if (reopen->is_asked_again)
        reopen_ask(reopen);
}

void reopen_ask(struct reopen *reopen)
{
    struct daemon *daemon = reopen->daemon;
    reopen->was_asked = true;
    reopen->is_asked_again = reopen->job.is_running;
    if (reopen->is_asked_again)
        return;
    sink_set_reopen(&daemon->proxy.sinks);
    if (!conf_access_log(daemon_conf(daemon)))
        return;
    reopen->conf = conf_hold(daemon_conf(daemon));
    reopen->fd = -1;
    int result = job_start(&reopen->job, &daemon->proxy.mailbox, open_log, on_log_open);
    if (result < 0) {
        log_error("cannot reopen the access log: %s", error_text(result));
        release(reopen);
    }
}

int reopen_free(struct reopen *reopen)
{
    if (job_abandon(&reopen->job, SECOND) < 0)
        return -ETIMEDOUT;
    release(reopen);
    return 0;
}
