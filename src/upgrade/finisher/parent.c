// Remote connections belong to a worker, and channels to the main thread. Either touches what is
// the other's only inside worker_call, while the main thread waits.
#include "spliced/upgrade/finisher/parent.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/wait.h>

#include "spliced/base/loop.h"
#include "upgrade/finisher/remote.h"

#define END_TIMEOUT (2 * SECOND)
#define RETRY_DELAY (100 * MILLISECOND)
#define POLL_BATCH 256

struct saved_finisher {
    unsigned pid;
    const char *version;
    nanoseconds started_at;
    int fd;
};

static void codec_finisher(struct state_codec *codec, struct saved_finisher *saved)
{
    saved->pid = (unsigned)codec_number(codec, "pid", saved->pid, INT32_MAX);
    codec_name(codec, "version", &saved->version);
    codec_time(codec, "started_at", &saved->started_at);
    codec_descriptor(codec, "fd", &saved->fd);
    if (saved->pid == 0 || saved->fd < 0)
        codec_refuse(codec, saved->pid ? "fd" : "pid");
}

void finisher_save(struct state_codec *codec, pid_t pid, const char *version,
                   nanoseconds started_at, int fd)
{
    codec_begin(codec, "finisher");
    codec_finisher(codec, &(struct saved_finisher){(unsigned)pid, version, started_at, fd});
    codec_end(codec);
}

static void flush(struct finisher *finisher)
{
    int events = channel_flush(&finisher->channel) ? EV_READ : EV_READ | EV_WRITE;
    io_watch(finisher->proxy->loop, &finisher->io, events);
}

static void ask_to_close(struct remote_connection *remote, enum close_reason reason)
{
    channel_add_command(&remote->finisher->channel, "close", remote->connection.id,
                        close_reason_word(reason));
    flush(remote->finisher);
}

void finisher_add_remote(struct list *finishers, struct remote_connection *remote, unsigned pid)
{
    snprintf(remote->key, sizeof(remote->key), "%" PRIu64, remote->connection.id);
    list_for_each (struct finisher, finisher, finishers, node) {
        if ((unsigned)finisher->pid == pid &&
            map_put(&finisher->remotes, remote->key, remote) == 0) {
            remote->finisher = finisher;
            remote->pid = pid;
            remote->ask_to_close = ask_to_close;
            return;
        }
    }
    remote_connection_end(remote, CLOSE_FINISHER_LOST);
}

static void apply_report(struct remote_connection *remote, const struct saved_connection *report)
{
    struct finisher *finisher = remote->finisher;
    remote_connection_update(remote, report);
    if (report->is_closed) {
        map_remove(&finisher->remotes, remote->key);
        remote_connection_end(remote, report->close_reason);
    } else if (report->is_queued && !finisher->proxy->plan) {
        channel_add_command(&finisher->channel, "loading", 0, NULL);
    } else if (report->is_queued) {
        queueing_answer(&remote->queue, &remote->connection, &finisher->channel);
    }
}

struct reports {
    struct finisher *finisher;
    struct state *message;
};

static void apply_reports(UNUSED struct worker *worker, void *argument)
{
    const struct reports *reports = argument;
    for (size_t i = 0; i < reports->message->record_count; i++) {
        struct state_codec codec = {.record = &reports->message->records[i]};
        if (!state_record_is(codec.record, "connection"))
            continue;
        struct saved_connection saved = {0};
        saved_connection_codec(&codec, &saved);
        char key[sizeof((struct remote_connection){0}.key)];
        snprintf(key, sizeof(key), "%" PRIu64, saved.id);
        struct remote_connection *remote = map_get(&reports->finisher->remotes, key);
        if (remote && !codec.bad_key && saved.phase == PHASE_REMOTE)
            apply_report(remote, &saved);
    }
}

static void take_reports(struct state *message, void *argument)
{
    struct finisher *finisher = argument;
    worker_call(finisher->proxy->workers[REMOTE_WORKER], apply_reports,
                &(struct reports){finisher, message});
}

static void end_all_remotes(UNUSED struct worker *worker, void *argument)
{
    const struct map *remotes = argument;
    for (size_t i = 0; i < remotes->capacity; i++)
        if (remotes->slots[i].key)
            remote_connection_end(remotes->slots[i].value, CLOSE_FINISHER_LOST);
}

static void remove_finisher(struct finisher *finisher)
{
    if (finisher->remotes.count)
        log_error("finisher %d is gone, and %zu connections with it", finisher->pid,
                  finisher->remotes.count);
    else
        log_info("finisher %d has ended", finisher->pid);
    worker_call(finisher->proxy->workers[REMOTE_WORKER], end_all_remotes, &finisher->remotes);
    ev_io_stop(finisher->proxy->loop, &finisher->io);
    ev_timer_stop(finisher->proxy->loop, &finisher->retry);
    channel_close(&finisher->channel);
    map_free(&finisher->remotes);
    list_remove(&finisher->node);
    free(finisher);
}

static void on_channel(struct ev_loop *loop, ev_io *io, int events)
{
    struct finisher *finisher = CONTAINER_OF(io, struct finisher, io);
    if (channel_receive(&finisher->channel, take_reports, finisher) == -EPIPE)
        remove_finisher(finisher);
    else if (events & EV_ERROR)
        timer_restart(loop, &finisher->retry, RETRY_DELAY);
    else if ((events & EV_WRITE) || !list_is_empty(&finisher->channel.outbox))
        flush(finisher);
}

static void on_retry(UNUSED struct ev_loop *loop, ev_timer *retry, UNUSED int events)
{
    flush(CONTAINER_OF(retry, struct finisher, retry));
}

int load_finisher(struct restore *restore, struct state_codec *codec)
{
    struct saved_finisher saved = {0};
    codec_finisher(codec, &saved);
    if (codec->bad_key || restore->is_dry_run)
        return 0;
    struct finisher *finisher = calloc(1, sizeof(*finisher));
    if (!finisher)
        return -ENOMEM;
    finisher->proxy = restore->proxy;
    finisher->pid = (pid_t)saved.pid;
    snprintf(finisher->version, sizeof(finisher->version), "%s", saved.version);
    finisher->started_at = MIN(saved.started_at, clock_now());
    channel_init(&finisher->channel, saved.fd);
    ev_io_init(&finisher->io, on_channel, saved.fd, EV_READ);
    ev_init(&finisher->retry, on_retry);
    list_append(restore->finishers, &finisher->node);
    codec->record->is_adopted = true;
    return 0;
}

void finishers_start(struct list *finishers)
{
    list_for_each (struct finisher, finisher, finishers, node) {
        channel_add_command(&finisher->channel, "go", 0, NULL);
        flush(finisher);
    }
}

void finishers_poll(struct list *finishers)
{
    list_for_each (struct finisher, finisher, finishers, node) {
        int result = 0;
        for (unsigned i = 0; i < POLL_BATCH && result == 0; i++)
            result = channel_receive(&finisher->channel, take_reports, finisher);
        if (result == -EPIPE)
            remove_finisher(finisher);
        else if (!list_is_empty(&finisher->channel.outbox))
            flush(finisher);
    }
}

static void wait_for_end(struct finisher *finisher, nanoseconds deadline)
{
    int result = 0;
    for (nanoseconds left; result != -EPIPE && (left = deadline - clock_now()) > 0;) {
        bool is_flushed = channel_flush(&finisher->channel);
        struct pollfd watched = {finisher->channel.fd, is_flushed ? POLLIN : POLLIN | POLLOUT, 0};
        poll(&watched, 1, (int)(left / MILLISECOND) + 1);
        result = channel_receive(&finisher->channel, take_reports, finisher);
    }
    // Kill it only while it is still our child, since its pid may have been reused.
    if (waitpid(finisher->pid, NULL, WNOHANG) == 0 && kill(finisher->pid, SIGKILL) == 0 &&
        result == -EPIPE)
        waitpid(finisher->pid, NULL, 0);
}

void finishers_end(struct list *finishers)
{
    nanoseconds deadline = clock_now() + END_TIMEOUT;
    list_for_each (struct finisher, finisher, finishers, node) {
        channel_add_command(&finisher->channel, "end", 0, NULL);
        flush(finisher);
    }
    list_for_each (struct finisher, finisher, finishers, node) {
        wait_for_end(finisher, deadline);
        remove_finisher(finisher);
    }
}
