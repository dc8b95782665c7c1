// The finisher itself: a fork of the daemon that keeps only the connections which could not move.
//
// It has a copy of the whole daemon, and abandons most of that without freeing it. Freeing would
// remove socket files, and release slots that the moved connections still hold in the daemon. Its
// workers get new event loops, since the old epoll sets are shared with the parent. Its main thread
// only talks to the daemon: it sends reports, and carries out `close` and `dial` commands. It exits
// when its last connection ends, or when the daemon does.
#include "upgrade/finisher/child.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "spliced/base/descriptors.h"
#include "spliced/base/loop.h"
#include "spliced/proxy/connection/saved.h"
#include "spliced/proxy/connection/stream.h"
#include "spliced/proxy/lifecycle.h"
#include "spliced/proxy/observe/connection_scan.h"
#include "spliced/proxy/plan.h"
#include "spliced/upgrade/finisher/channel.h"
#include "spliced/upgrade/records/records.h"

#define REPORT_PERIOD (250 * MILLISECOND)
// Used while any connection has no server yet, since it must ask the daemon for one.
#define SETUP_REPORT_PERIOD (10 * MILLISECOND)
// How long a `loading` command holds. The daemon repeats it in answer to each report.
#define LOADING_NOTICE (250 * MILLISECOND)
#define READY_TIMEOUT (5 * SECOND)
#define FLUSH_TIMEOUT_MS 10000

// Static, since a process is at most one finisher, and `report_close` takes no context.
static struct {
    struct proxy *proxy;
    pthread_mutex_t lock; // for the channel's outbox
    struct channel channel;
    bool may_go, must_end;
    nanoseconds loading_until; // until then, time in a queue does not count
    nanoseconds reported_at, report_period;
    struct command {
        uint64_t id;
        bool is_dial;
        char *server;             // to dial; or NULL
        enum close_reason reason; // to close
    } * commands;
    size_t command_count;
} self = {.lock = PTHREAD_MUTEX_INITIALIZER, .report_period = SETUP_REPORT_PERIOD};

static void add_report(struct saved_connection *saved)
{
    pthread_mutex_lock(&self.lock);
    struct state_codec codec = channel_add(&self.channel);
    if (codec.out)
        saved_connection_add(&codec, saved);
    pthread_mutex_unlock(&self.lock);
}

static bool flush(void)
{
    pthread_mutex_lock(&self.lock);
    bool is_flushed = channel_flush(&self.channel);
    pthread_mutex_unlock(&self.lock);
    return is_flushed;
}

static void report_close(struct connection *connection, enum close_reason reason)
{
    struct saved_connection saved;
    connection_save_as_remote(connection, &saved);
    saved.is_closed = true;
    saved.close_reason = reason;
    add_report(&saved);
    flush();
}

static void report_if_changed(struct connection *connection, void *since)
{
    struct traffic_view view = connection_view(connection, 0);
    nanoseconds moved_at =
        MAX(view.directions[SIDE_CLIENT].moved_at, view.directions[SIDE_SERVER].moved_at);
    if (!connection_is_relaying(connection))
        self.report_period = SETUP_REPORT_PERIOD;
    // The time for which a reader holds it up grows, though nothing moves.
    bool is_blocked = false;
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++)
        is_blocked |= view.directions[side].read > view.directions[side].delivered;
    if (connection->state == CONNECTION_OPEN && !is_blocked && moved_at < *(nanoseconds *)since)
        return;
    struct saved_connection saved;
    connection_save_as_remote(connection, &saved);
    add_report(&saved);
}

static int compare_commands(const void *left, const void *right)
{
    const struct command *one = left;
    const struct command *other = right;
    if (one->id == other->id)
        return one->is_dial - other->is_dial;
    return one->id > other->id ? 1 : -1;
}

static const struct command *find_command(const struct connection *connection, bool is_dial)
{
    return bsearch(&(struct command){.id = connection->id, .is_dial = is_dial}, self.commands,
                   self.command_count, sizeof(*self.commands), compare_commands);
}

static void run_command(struct connection *connection, UNUSED void *argument)
{
    const struct command *command = find_command(connection, false);
    if (command)
        connection_close(connection, command->reason);
    else if ((command = find_command(connection, true)))
        stream_grant_server(connection, command->server);
}

static void extend_queue_time(struct connection *connection, void *time)
{
    stream_extend_queue_time(connection, *(nanoseconds *)time);
}

static void take_commands(struct state *message, UNUSED void *argument)
{
    struct command *commands =
        reallocarray(self.commands, self.command_count + message->record_count, sizeof(*commands));
    self.commands = commands ? commands : self.commands;
    for (size_t i = 0; i < message->record_count; i++) {
        struct state_codec codec = {.record = &message->records[i]};
        self.may_go |= state_record_is(codec.record, "go");
        if (state_record_is(codec.record, "loading"))
            self.loading_until = clock_now() + LOADING_NOTICE;
        self.must_end |= state_record_is(codec.record, "end");
        bool is_dial = state_record_is(codec.record, "dial");
        if (commands && (is_dial || state_record_is(codec.record, "close"))) {
            struct command *command = &commands[self.command_count++];
            const char *server = NULL;
            codec_string(&codec, "server", &server);
            command->is_dial = is_dial;
            command->server = server ? strdup(server) : NULL;
            command->id = codec_number(&codec, "id", 0, UINT64_MAX);
            command->reason = codec_close_reason(&codec, "reason", CLOSE_DONE);
        }
    }
}

static void read_commands(void)
{
    int result;
    while ((result = channel_receive(&self.channel, take_commands, NULL)) == 0)
        continue;
    // A daemon that was killed must not leave connections that nobody can see.
    self.must_end |= result == -EPIPE;
}

static void serve(int term_fd)
{
    struct proxy *proxy = self.proxy;
    nanoseconds drain_deadline = DURATION_OFF;
    nanoseconds now = clock_now();
    while (proxy->connections > 0 && !self.must_end && now < drain_deadline) {
        bool is_flushed = flush();
        struct pollfd watched[] = {{self.channel.fd, is_flushed ? POLLIN : POLLIN | POLLOUT, 0},
                                   {term_fd, POLLIN, 0}};
        poll(watched, ARRAY_LENGTH(watched), (int)(self.report_period / MILLISECOND));
        nanoseconds before = now;
        now = clock_now();
        // A longer round means that the process was paused, and the drain does not count that.
        if (drain_deadline != DURATION_OFF)
            drain_deadline += MAX(now - before - 2 * REPORT_PERIOD, 0);
        struct signalfd_siginfo signal;
        if (watched[1].revents && read(term_fd, &signal, sizeof(signal)) > 0)
            drain_deadline =
                drain_deadline == DURATION_OFF ? now + proxy->plan->conf->drain_timeout : now;
        if (before < self.loading_until)
            connection_scan_apply(proxy, &(struct filter){0}, extend_queue_time,
                                  &(nanoseconds){now - before});
        read_commands();
        if (self.command_count) {
            qsort(self.commands, self.command_count, sizeof(*self.commands), compare_commands);
            connection_scan_apply(proxy, &(struct filter){0}, run_command, NULL);
            while (self.command_count)
                free(self.commands[--self.command_count].server);
        }
        // Reports must not pile up while the daemon is not reading.
        if (is_flushed && now - self.reported_at >= self.report_period) {
            self.report_period = REPORT_PERIOD;
            connection_scan_apply(proxy, &(struct filter){0}, report_if_changed, &self.reported_at);
            self.reported_at = now;
        }
    }
}

static int reinit_worker(struct worker *worker)
{
    struct ev_loop *old_loop = worker->loop;
    struct sockmap *map = worker->relay.sockmap;
    struct list staying;
    list_init(&staying);
    list_for_each (struct connection, connection, &worker->connections, node) {
        list_remove(&connection->node);
        if (connection->stays_in_finisher)
            list_append(&staying, &connection->node);
        else
            connection->ops->abandon(connection);
    }
    int result = worker_init(worker, worker->proxy, worker->index);
    if (result < 0)
        return result;
    list_for_each (struct connection, connection, &staying, node) {
        list_remove(&connection->node);
        list_append(&worker->connections, &connection->node);
        connection->ops->move_to_loop(connection, old_loop);
        worker->proxy->connections++;
    }
    worker->relay.sockmap = self.proxy->kernel.map ? map : NULL;
    return 0;
}

// Saving a connection is the way to learn its descriptors.
static int close_other_descriptors(struct proxy *proxy)
{
    AUTO_TEXT struct text records = {0};
    AUTO_TEXT struct text kept = {0};
    struct state_codec codec = {.out = &records, .descriptors = &kept};
    codec_descriptor(&codec, "fd", &self.channel.fd);
    save_sockmap(proxy, &codec);
    for (unsigned i = 0; i < proxy->worker_count; i++) {
        list_for_each (struct connection, connection, &proxy->workers[i]->connections, node) {
            if (!connection->stays_in_finisher)
                continue;
            struct saved_connection saved;
            connection->ops->save(connection, &saved);
            text_clear(&records);
            saved_connection_add(&codec, &saved);
        }
    }
    if (kept.failed)
        return -ENOMEM;
    descriptors_close_others(&kept);
    return 0;
}

static int prepare(struct proxy *proxy, bool keeps_sockmap)
{
    prctl(PR_SET_NAME, "spliced-finish", 0L, 0L, 0L);
    if (!keeps_sockmap)
        proxy->kernel.map = NULL;
    int result = close_other_descriptors(proxy);
    if (result < 0)
        return result;
    // Workers post messages to the main thread, so it needs a loop. This one never runs.
    struct ev_loop *idle_loop = loop_new();
    if (!idle_loop)
        return -errno;
    mailbox_init(&proxy->mailbox, idle_loop);
    proxy->connections = 0;
    proxy->role = ROLE_FINISHER;
    proxy->report_close = report_close;
    list_for_each (struct upstream, upstream, &proxy->upstreams.upstreams.entries, entry.node)
        upstream->is_copy = true;
    for (unsigned i = 0; i < proxy->worker_count && result == 0; i++)
        result = reinit_worker(proxy->workers[i]);
    return result < 0 ? result : log_start();
}

static _Noreturn void run(struct proxy *proxy, bool keeps_sockmap, int fd)
{
    sigset_t signals;
    sigfillset(&signals);
    sigdelset(&signals, SIGSEGV);
    sigdelset(&signals, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &signals, NULL);
    self.proxy = proxy;
    channel_init(&self.channel, fd);
    if (prepare(proxy, keeps_sockmap) < 0)
        _exit(EXIT_FAILURE);
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    int term_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    channel_add_command(&self.channel, "ready", 0, NULL);
    flush();
    while (!self.may_go && !self.must_end) {
        poll(&(struct pollfd){fd, POLLIN, 0}, 1, -1);
        read_commands();
    }
    if (self.may_go && proxy_start_workers(proxy) == 0)
        serve(term_fd);
    for (unsigned i = 0; i < proxy->worker_count; i++)
        worker_stop(proxy->workers[i]);
    while (!flush() && poll(&(struct pollfd){fd, POLLOUT, 0}, 1, FLUSH_TIMEOUT_MS) > 0)
        continue;
    log_stop();
    _exit(EXIT_SUCCESS);
}

// Signals cut the wait short, such as the SIGCHLD of the dry run or of an older finisher.
static int wait_until_ready(int fd)
{
    nanoseconds deadline = clock_now() + READY_TIMEOUT;
    for (nanoseconds left; (left = deadline - clock_now()) > 0;) {
        char word[16];
        if (poll(&(struct pollfd){fd, POLLIN, 0}, 1, (int)(left / MILLISECOND) + 1) > 0)
            return recv(fd, word, sizeof(word), 0) > 0 ? 0 : -EPIPE;
    }
    return -ETIMEDOUT;
}

int finisher_fork(struct proxy *proxy, bool keeps_sockmap, pid_t *pid, int *channel_fd,
                  struct failure *failure)
{
    int fds[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds) < 0)
        return failure_set(failure, -errno, "cannot start a finisher: %s", error_text(errno));
    AUTO_CLOSE int ours = fds[0];
    pid_t child = fork();
    if (child == 0)
        run(proxy, keeps_sockmap, fds[1]);
    int error = -errno;
    close(fds[1]);
    if (child < 0)
        return failure_set(failure, error, "cannot start a finisher: %s", error_text(error));
    if (wait_until_ready(ours) < 0) {
        kill(child, SIGKILL);
        return failure_set(failure, -ECHILD, "the finisher did not get ready");
    }
    *pid = child;
    *channel_fd = take_fd(&ours);
    return 0;
}
