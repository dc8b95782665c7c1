#include "daemon/change.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "daemon/daemon.h"
#include "daemon/system/machine.h"
#include "daemon/system/pid_file.h"
#include "daemon/system/privileges.h"
#include "spliced/base/control_path.h"
#include "spliced/base/file.h"
#include "spliced/base/secrets.h"
#include "spliced/base/stream.h"

void change_init(struct change *change, struct daemon *daemon, struct loaded_conf *loaded_conf)
{
    *change = (struct change){.daemon = daemon,
                              .loaded_conf = loaded_conf,
                              .conf = loaded_conf ? loaded_conf->conf : NULL,
                              .former = daemon_conf(daemon),
                              .log_fd = -1,
                              .access_log_fd = -1,
                              .former_access_log_fd = -1};
}

unsigned change_worker_count(const struct conf *conf)
{
    return conf->workers ? conf->workers : machine_usable_cpus();
}

int change_check_needs_no_restart(const struct conf *live, unsigned worker_count,
                                  const struct conf *conf, struct failure *failure)
{
    unsigned workers = change_worker_count(conf);
    if (conf->workers != live->workers && workers != worker_count)
        return failure_set(failure, -EINVAL, "a change of workers (from %u to %u) needs a restart",
                           worker_count, workers);
    if (strcmp(conf->user ? conf->user : "", live->user ? live->user : "") != 0)
        return failure_set(failure, -EINVAL, "a change of user needs a restart");
    if (conf->is_sandboxed != live->is_sandboxed)
        return failure_set(failure, -EINVAL, "a change of sandbox needs a restart");
    return 0;
}

static int resolve_page(struct change *change)
{
    const struct status_page_conf *page = conf_status_page(change->conf);
    if (!page)
        return 0;
    struct bindings *bindings = &change->page_bindings;
    int result = bindings_add(bindings, page->address, NULL, &change->failure);
    for (size_t i = 0; i < bindings->count && result == 0; i++)
        if (!page->password.length && !address_is_local_only(&bindings->items[i].address))
            result =
                failure_set(&change->failure, -EINVAL, "%s is not loopback, so it needs password=",
                            address_text(&bindings->items[i].address).text);
    return result < 0 ? failure_prefix(&change->failure, result, "status-page") : 0;
}

int change_resolve(struct change *change)
{
    struct proxy *proxy = &change->daemon->proxy;
    struct failure *failure = &change->failure;
    int result = plan_new(proxy, change->loaded_conf, &change->plan, failure);
    if (result == 0)
        result = resolve_page(change);
    if (result < 0 || !change->conf->metrics)
        return result;
    result =
        bindings_add(&change->metrics_bindings, change->conf->metrics, &proxy->inherited, failure);
    return result < 0 ? failure_prefix(failure, result, "metrics") : 0;
}

int change_read_conf(struct change *change, const struct text *printed)
{
    const struct daemon *daemon = change->daemon;
    change->loaded_conf = options_load(daemon->options, printed, &change->report);
    if (!change->loaded_conf)
        return failure_set(&change->failure, -EINVAL, "cannot read the conf");
    change->conf = change->loaded_conf->conf;
    int result = change_check_needs_no_restart(change->former, daemon->proxy.worker_count,
                                               change->conf, &change->failure);
    return result < 0 ? result : change_resolve(change);
}

static int bind_control(struct change *change, const struct address *address)
{
    int result = request_sockets_add(&change->daemon->control, &change->control_sockets, address,
                                     &change->failure);
    if (result == 0)
        privileges_chown_file(change->conf->user, address->local.sun_path);
    return result;
}

// The daemon can run without the default socket, so most failures are warnings. A lack of memory or
// descriptors is an error, or else a reload would close the socket that is in use.
static int bind_default_control(struct change *change)
{
    struct address addresses[MAX_CONTROL_DEFAULTS];
    size_t count = control_default_addresses(addresses);
    int result = failure_set(&change->failure, -EINVAL, "SPLICED_CONTROL is too long for a socket");
    // A socket that is in use ends the search, since splicectl would find that one first.
    for (size_t i = 0; i < count && result < 0 && result != -EADDRINUSE; i++) {
        struct address copy = addresses[i];
        const char *folder = dirname(copy.local.sun_path);
        if (mkdir(folder, 0755) == 0)
            privileges_chown_file(change->conf->user, folder);
        result = bind_control(change, &addresses[i]);
        if (error_is_our_shortage(result))
            return failure_prefix(&change->failure, result, "control");
    }
    if (result < 0 && (!change->former || change->former->control))
        log_warn("running without a control socket, so splicectl cannot reach this daemon: %s; "
                 "choose a path with `control PATH`",
                 change->failure.message);
    return 0;
}

static int bind_conf_control(struct change *change)
{
    const char *path = change->conf->control;
    if (!path)
        return bind_default_control(change);
    if (strcmp(path, "off") == 0)
        return 0;
    struct address address;
    int result = control_address(path, &address, &change->failure);
    if (result == 0)
        result = bind_control(change, &address);
    return result < 0 ? failure_prefix(&change->failure, result, "control") : 0;
}

static int bind_http(struct change *change, struct http_port *port, const struct bindings *bindings,
                     struct request_sockets *sockets)
{
    int result = 0;
    pthread_mutex_lock(&port->service->lock);
    for (size_t i = 0; i < bindings->count && result == 0; i++) {
        const struct binding *binding = &bindings->items[i];
        result = request_sockets_add(&port->server, sockets, &binding->address, &change->failure);
        if (result < 0 && binding_may_lack(binding, result))
            result = 0;
    }
    pthread_mutex_unlock(&port->service->lock);
    return result;
}

int change_bind(struct change *change)
{
    int result = plan_bind(change->plan, &change->failure);
    if (result < 0)
        return result;
    struct http_service *http = &change->daemon->http;
    result = bind_http(change, &http->metrics, &change->metrics_bindings, &change->metrics_sockets);
    if (result < 0)
        return failure_prefix(&change->failure, result, "metrics");
    result = bind_http(change, &http->page, &change->page_bindings, &change->page_sockets);
    if (result < 0)
        return failure_prefix(&change->failure, result, "status-page");
    privileges_chown_sockets(change->plan, &change->metrics_sockets, &change->page_sockets);
    return bind_conf_control(change);
}

static bool has_same_pid_file(const struct conf *conf, const struct conf *other)
{
    if (!other || !conf->pid_file || !other->pid_file)
        return false;
    // One file may have two paths, as under /run and /var/run.
    struct stat ours, theirs;
    return strcmp(conf->pid_file, other->pid_file) == 0 ||
           (lstat(conf->pid_file, &ours) == 0 && lstat(other->pid_file, &theirs) == 0 &&
            file_is_same(&ours, &theirs));
}

int change_write_pid_file(struct change *change)
{
    const struct conf *conf = change->conf;
    if (!conf->pid_file || has_same_pid_file(conf, change->former))
        return 0;
    change->has_written_pid_file = true;
    return pid_file_write(conf->pid_file, &change->failure);
}

struct syslog_target change_log_target(const struct log_conf *log)
{
    return log ? syslog_target_of(log->target, log->facility, "spliced")
               : (struct syslog_target){0};
}

static int open_log(struct change *change)
{
    struct syslog_target target = change_log_target(change->conf->log);
    if (!syslog_target_is_set(&target) && !log_is_syslog())
        return 0;
    int fd = log_open(&target);
    if (fd < 0)
        return failure_set(&change->failure, fd, "cannot open the log: %s", error_text(fd));
    change->log_fd = fd;
    return 0;
}

// Only a warning, since the syslog daemon may start later. Connecting sends nothing.
static void warn_of_missing_syslog(struct change *change, struct syslog_target target)
{
    if (target.address.any.sa_family != AF_UNIX)
        return;
    AUTO_CLOSE int fd = syslog_open(&target);
    if (fd < 0 || connect(fd, &target.address.any, target.address.length) == 0)
        return;
    const char *cause = errno == EPROTOTYPE ? "it is not a datagram socket" : error_text(-errno);
    AUTO_TEXT struct text scratch = {0};
    text_printf(&change->report, "syslog messages are dropped until %s can be written: %s\n",
                secrets_mask(target.address.local.sun_path, &scratch), cause);
}

static void check_syslog_sockets(struct change *change)
{
    warn_of_missing_syslog(change, change_log_target(change->conf->log));
    warn_of_missing_syslog(change, access_log_settings_of(conf_access_log(change->conf)).syslog);
}

// A conf from HAProxy may name /dev/log, and open(2) would only say "No such device or address".
static int check_not_socket(const struct access_log_conf *log, struct failure *failure)
{
    struct stat status;
    if (!log || log->target[0] != '/' || stream_number(log->target) >= 0 ||
        stat(log->target, &status) < 0 || !S_ISSOCK(status.st_mode))
        return 0;
    return failure_set(failure, -ENXIO,
                       "cannot open the access log %s: it is a socket; for syslog, write "
                       "syslog:local or syslog:unix:/PATH",
                       log->target);
}

// Creates nothing. A word that is not an absolute path, such as "stdout", passes.
static int check_writable(const char *path, const char *what, struct failure *failure)
{
    if (!path || path[0] != '/' || stream_for_writing(path) >= 0 ||
        faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) == 0)
        return 0;
    int error = -errno;
    if (error == -ENOENT) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof(folder), "%s", path);
        error = faccessat(AT_FDCWD, dirname(folder), W_OK | X_OK, AT_EACCESS) < 0 ? -errno : 0;
    }
    return error < 0 ? failure_set(failure, error, "cannot open the %s %s: %s", what, path,
                                   error_text(error))
                     : 0;
}

int change_check_files(struct change *change)
{
    const struct conf *conf = change->conf;
    const struct access_log_conf *log = conf_access_log(conf);
    struct failure *failure = &change->failure;
    check_syslog_sockets(change);
    int result = check_not_socket(log, failure);
    if (result == 0 && log)
        result = check_writable(log->target, "access log", failure);
    for (size_t i = 0; i < conf->listener_count; i++) {
        for (size_t line = 0; line < conf->listeners[i].mirror_count && result == 0; line++) {
            const struct sink_conf *sink = &conf->listeners[i].mirrors[line].sink;
            if (mirror_is_capture(sink->kind) &&
                !sink_set_find(&change->daemon->proxy.sinks, sink->path))
                result = check_writable(sink->path, "mirror", failure);
        }
    }
    if (result == 0 && !has_same_pid_file(conf, change->former))
        result = check_writable(conf->pid_file, "pid file", failure);
    return result < 0 ? result : plan_check(change->plan, failure);
}

int change_open_files(struct change *change)
{
    check_syslog_sockets(change);
    int result = open_log(change);
    if (result < 0)
        return result;
    const struct access_log_conf *log = conf_access_log(change->conf);
    if (log) {
        result = check_not_socket(log, &change->failure);
        int fd = result < 0 ? result : access_log_open(log, &change->failure);
        // A rollback would not help, because the old program could not open the log either.
        if (fd < 0 && change->former_access_log_fd >= 0) {
            log_error("%s; lines still go to the old file", change->failure.message);
            fd = fcntl(change->former_access_log_fd, F_DUPFD_CLOEXEC, 0);
        }
        if (fd < 0)
            return fd;
        change->access_log_fd = fd;
    }
    kernel_relay_test(&change->plan->kernel);
    return plan_open_sinks(change->plan, &change->failure);
}

int change_open_files_and_pid_file(struct change *change)
{
    int result = change_open_files(change);
    // The pid file comes last, because its old content cannot be restored.
    return result < 0 ? result : change_write_pid_file(change);
}

int change_commit(struct change *change)
{
    struct daemon *daemon = change->daemon;
    struct access_log *log = &daemon->proxy.access_log;
    int result = http_service_prepare(&daemon->http, change->conf, &change->failure);
    if (result == 0)
        result = plan_build(change->plan, &change->failure);
    if (result < 0)
        return result;
    result = access_log_prepare(log, change->access_log_fd);
    if (result < 0)
        return failure_set(&change->failure, result, "cannot start the access log: %s",
                           error_text(result));

    const struct conf *conf = change->conf;
    const struct conf *live = change->former;
    log_set_level(conf->log_level);
    log_set_format(conf->log ? conf->log->format : LOG_FORMAT_TEXT);
    struct syslog_target target = change_log_target(conf->log);
    if (change->log_fd >= 0)
        log_switch(take_fd(&change->log_fd), &target);
    if (live && !has_same_pid_file(live, conf))
        pid_file_remove(live->pid_file);
    change->has_written_pid_file = false;
    struct access_log_settings settings = access_log_settings_of(conf_access_log(conf));
    access_log_switch(log, take_fd(&change->access_log_fd), &settings);
    request_sockets_commit(&daemon->control, &change->control_sockets);
    plan_commit(change->plan);
    change->plan = NULL;
    http_service_commit(&daemon->http, &change->metrics_sockets, &change->page_sockets);
    page_follow_conf(daemon);
    return 0;
}

void change_explain_failure(const struct change *change, struct text *out)
{
    AUTO_TEXT struct text scratch = {0};
    if (!change->conf && change->report.length)
        text_add_bytes(out, change->report.data, change->report.length - 1);
    else
        text_add(out, secrets_mask(change->failure.message, &scratch));
}

void change_free(struct change *change)
{
    struct daemon *daemon = change->daemon;
    if (change->has_written_pid_file)
        pid_file_remove(change->conf->pid_file);
    close_fd(&change->log_fd);
    close_fd(&change->access_log_fd);
    request_sockets_drop(&daemon->control, &change->control_sockets);
    pthread_mutex_lock(&daemon->http.lock);
    request_sockets_drop(&daemon->http.metrics.server, &change->metrics_sockets);
    request_sockets_drop(&daemon->http.page.server, &change->page_sockets);
    pthread_mutex_unlock(&daemon->http.lock);
    free(change->page_bindings.items);
    free(change->metrics_bindings.items);
    plan_free(change->plan);
    text_free(&change->report);
    loaded_conf_drop(change->loaded_conf);
    change_init(change, daemon, NULL);
}
