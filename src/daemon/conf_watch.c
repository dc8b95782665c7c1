// This polls, because inotify misses the replacement of a symbolic link on the way to the file.
// That is how Kubernetes updates a ConfigMap.
#include "daemon/conf_watch.h"

#include <sys/stat.h>

#include "daemon/daemon.h"
#include "daemon/reload.h"
#include "spliced/base/timer.h"

#define POLL_INTERVAL (SECOND / 4)

struct file_version file_version(const char *path)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return (struct file_version){0};
    return (struct file_version){status.st_dev, status.st_ino, status.st_size, status.st_ctim};
}

static bool is_same(const struct file_version *a, const struct file_version *b)
{
    return a->device == b->device && a->inode == b->inode && a->size == b->size &&
           a->changed_at.tv_sec == b->changed_at.tv_sec &&
           a->changed_at.tv_nsec == b->changed_at.tv_nsec;
}

static void on_poll(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct conf_watch *watch = CONTAINER_OF(timer, struct conf_watch, timer);
    if (watch->daemon->proxy.is_draining)
        return;
    timer_restart(loop, timer, POLL_INTERVAL);
    struct file_version now = file_version(watch->daemon->options->conf_path);
    // A file that has changed since the last poll may be half written.
    bool is_settled = is_same(&now, &watch->seen);
    watch->seen = now;
    if (!is_settled || is_same(&now, &watch->read))
        return;
    watch->read = now;
    log_info("the conf file has changed");
    reload_ask(watch->daemon->reload, NULL);
}

void conf_watch_start(struct conf_watch *watch, struct daemon *daemon)
{
    struct file_version first = daemon->options->first_conf_version;
    *watch = (struct conf_watch){.daemon = daemon, .read = first, .seen = first};
    ev_init(&watch->timer, on_poll);
    timer_restart(daemon->loop, &watch->timer, POLL_INTERVAL);
}
