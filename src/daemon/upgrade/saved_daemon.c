#include "daemon/upgrade/saved_daemon.h"

#include <errno.h>

#include "spliced/upgrade/handover.h"

static void codec_daemon(struct state_codec *codec, struct saved_daemon *saved)
{
    codec_name(codec, "version", &saved->version);
    codec_string(codec, "program", &saved->program);
    codec_time(codec, "started_at", &saved->started_at);
    codec_time(codec, "started_at_wall", &saved->started_at_wall);
    codec_time(codec, "paused_at", &saved->paused_at);
    codec_count(codec, "reloads", &saved->reloads);
    codec_count(codec, "failed_reloads", &saved->failed_reloads);
    codec_string(codec, "reload_error", &saved->reload_error);
    codec_count(codec, "upgrades", &saved->upgrades);
    codec_count(codec, "failed_upgrades", &saved->failed_upgrades);
    codec_count(codec, "dropped_log_lines", &saved->dropped_log_lines);
    codec_count(codec, "dropped_access_lines", &saved->dropped_access_lines);
    codec->group = "conf";
    codec_unsigned(codec, "workers", &saved->conf.workers);
    codec_string(codec, "user", &saved->conf.user);
    saved->conf.is_sandboxed = codec_flag(codec, "sandbox", saved->conf.is_sandboxed);
    codec_string(codec, "pid_file", &saved->conf.pid_file);
    codec_string(codec, "control", &saved->conf.control);
}

static void codec_socket(struct state_codec *codec, struct request_socket_view *socket)
{
    codec_address(codec, "address", &socket->address);
    socket->file_inode = (ino_t)codec_number(codec, "inode", socket->file_inode, UINT64_MAX);
    codec_descriptor(codec, "fd", &socket->fd);
    if (socket->fd < 0)
        codec_refuse(codec, "fd");
}

static void save_sockets(const struct request_server *server, const char *kind,
                         struct state_codec *codec)
{
    for (size_t i = 0; i < server->live.count; i++) {
        struct request_socket_view socket = request_socket_view(server->live.items[i]);
        codec_begin(codec, kind);
        codec_socket(codec, &socket);
        codec_end(codec);
    }
}

static void save_descriptor(struct state_codec *codec, const char *kind, int fd)
{
    if (fd < 0)
        return;
    codec_begin(codec, kind);
    codec_descriptor(codec, "fd", &fd);
    codec_end(codec);
}

void saved_daemon_save(struct daemon *daemon, const struct conf *conf, nanoseconds paused_at,
                       struct state_codec *codec)
{
    const struct access_log *log = &daemon->proxy.access_log;
    struct saved_daemon saved = {
        .version = SPLICED_VERSION,
        .program = daemon->program,
        .conf = *conf,
        .started_at = daemon->started_at,
        .started_at_wall = daemon->started_at_wall,
        .paused_at = paused_at,
        .reloads = daemon->reloads.successes,
        .failed_reloads = daemon->reloads.failures,
        .reload_error = daemon->reloads.last_error.data,
        .upgrades = daemon->upgrades.successes,
        .failed_upgrades = daemon->upgrades.failures,
        .dropped_log_lines = line_writer_unwritten(log_writer()),
        .dropped_access_lines = line_writer_unwritten(log->writer),
    };
    codec_begin(codec, "daemon");
    codec_daemon(codec, &saved);
    codec_end(codec);
    save_sockets(&daemon->control, "control_socket", codec);
    save_sockets(&daemon->http.metrics.server, "metrics_socket", codec);
    save_sockets(&daemon->http.page.server, "page_socket", codec);
    history_save(&daemon->page.history, codec);
    save_descriptor(codec, "access_log", log->is_on ? line_writer_fd(log->writer) : -1);
    list_for_each (const struct request, caller, &daemon->upgrade_callers, waiting)
        save_descriptor(codec, "caller", caller->io.fd);
}

int saved_daemon_load(struct state *state, struct saved_daemon *saved, struct failure *failure)
{
    *saved = (struct saved_daemon){0};
    for (size_t i = 0; i < state->record_count; i++) {
        struct state_codec codec = {.record = &state->records[i]};
        if (state_record_is(codec.record, "daemon")) {
            codec_daemon(&codec, saved);
            return handover_check_record(state, &codec, 0, failure);
        }
    }
    return failure_set(failure, -EINVAL, "the state has no record of the daemon");
}

static int adopt_sockets(struct request_server *server, const char *kind, struct state *state,
                         struct failure *failure)
{
    struct request_sockets sockets = {0};
    int result = 0;
    for (size_t i = 0; i < state->record_count && result == 0; i++) {
        struct state_codec codec = {.record = &state->records[i]};
        if (!state_record_is(codec.record, kind))
            continue;
        struct request_socket_view socket = {0};
        codec_socket(&codec, &socket);
        if (!codec.bad_key)
            result = request_socket_adopt(server, &socket);
        if (!codec.bad_key && result == 0)
            result = request_sockets_add(server, &sockets, &socket.address, failure);
        codec.record->is_adopted = true;
        result = handover_check_record(state, &codec, result, failure);
    }
    // A commit would sweep, and could close a socket that the old program needs after a rollback.
    server->live = sockets;
    return result;
}

int saved_daemon_adopt_sockets(struct daemon *daemon, struct state *state, struct failure *failure)
{
    int result = adopt_sockets(&daemon->control, "control_socket", state, failure);
    if (result == 0)
        result = adopt_sockets(&daemon->http.metrics.server, "metrics_socket", state, failure);
    if (result == 0)
        result = adopt_sockets(&daemon->http.page.server, "page_socket", state, failure);
    return result;
}

int saved_daemon_take(struct state *state, const char *kind, size_t *at)
{
    int fd = -1;
    for (; *at < state->record_count && fd < 0; ++*at) {
        struct state_codec codec = {.record = &state->records[*at]};
        if (state_record_is(codec.record, kind)) {
            codec_descriptor(&codec, "fd", &fd);
            codec.record->is_adopted = true;
        }
    }
    return fd;
}
