#include "spliced/daemon/saved_daemon.h"

#include <errno.h>

#include "spliced/upgrade/handover.h"

static void carry_daemon(struct carrier *carrier, struct saved_daemon *saved)
{
    carry_name(carrier, "version", &saved->version);
    carry_string(carrier, "program", &saved->program);
    carry_time(carrier, "started_at", &saved->started_at);
    carry_time(carrier, "started_at_wall", &saved->started_at_wall);
    carry_time(carrier, "paused_at", &saved->paused_at);
    carry_count(carrier, "reloads", &saved->reloads);
    carry_count(carrier, "failed_reloads", &saved->failed_reloads);
    carry_string(carrier, "reload_error", &saved->reload_error);
    carry_count(carrier, "upgrades", &saved->upgrades);
    carry_count(carrier, "failed_upgrades", &saved->failed_upgrades);
    carry_count(carrier, "dropped_log_lines", &saved->dropped_log_lines);
    carry_count(carrier, "dropped_access_lines", &saved->dropped_access_lines);
    carrier->group = "conf";
    carry_unsigned(carrier, "workers", &saved->conf.workers);
    carry_string(carrier, "user", &saved->conf.user);
    saved->conf.is_sandboxed = carry_flag(carrier, "sandbox", saved->conf.is_sandboxed);
    carry_string(carrier, "pid_file", &saved->conf.pid_file);
    carry_string(carrier, "control", &saved->conf.control);
}

static void carry_socket(struct carrier *carrier, struct request_socket_view *socket)
{
    carry_address(carrier, "address", &socket->address);
    socket->file_inode = (ino_t)carry_number(carrier, "inode", socket->file_inode, UINT64_MAX);
    carry_descriptor(carrier, "fd", &socket->fd);
    if (socket->fd < 0)
        carrier_refuse(carrier, "fd");
}

static void save_sockets(const struct request_server *server, const char *kind,
                         struct carrier *carrier)
{
    for (size_t i = 0; i < server->live.count; i++) {
        struct request_socket_view socket = request_socket_view(server->live.items[i]);
        carrier_begin(carrier, kind);
        carry_socket(carrier, &socket);
        carrier_end(carrier);
    }
}

static void save_descriptor(struct carrier *carrier, const char *kind, int fd)
{
    if (fd < 0)
        return;
    carrier_begin(carrier, kind);
    carry_descriptor(carrier, "fd", &fd);
    carrier_end(carrier);
}

void saved_daemon_save(struct daemon *daemon, const struct conf *conf, nanoseconds paused_at,
                       struct carrier *carrier)
{
    const struct access_log *log = &daemon->proxy.access_log;
    struct saved_daemon saved = {
        .version = SPLICED_VERSION,
        .program = daemon->upgrade.program,
        .conf = *conf,
        .started_at = daemon->started_at,
        .started_at_wall = daemon->started_at_wall,
        .paused_at = paused_at,
        .reloads = daemon->reload.successes,
        .failed_reloads = daemon->reload.failures,
        .reload_error = daemon->reload.last_error.data,
        .upgrades = daemon->upgrade.successes,
        .failed_upgrades = daemon->upgrade.failures,
        .dropped_log_lines = line_writer_unwritten(log_writer()),
        .dropped_access_lines = line_writer_unwritten(log->writer),
    };
    carrier_begin(carrier, "daemon");
    carry_daemon(carrier, &saved);
    carrier_end(carrier);
    save_sockets(&daemon->control, "control_socket", carrier);
    save_sockets(&daemon->metrics, "metrics_socket", carrier);
    save_descriptor(carrier, "access_log", log->is_on ? line_writer_fd(log->writer) : -1);
    list_for_each (const struct request, caller, &daemon->upgrade.callers, waiting)
        save_descriptor(carrier, "caller", caller->io.fd);
}

int saved_daemon_load(struct state *state, struct saved_daemon *saved, struct failure *failure)
{
    *saved = (struct saved_daemon){0};
    for (size_t i = 0; i < state->record_count; i++) {
        struct carrier carrier = {.record = &state->records[i]};
        if (state_record_is(carrier.record, "daemon")) {
            carry_daemon(&carrier, saved);
            return handover_judge(state, &carrier, 0, failure);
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
        struct carrier carrier = {.record = &state->records[i]};
        if (!state_record_is(carrier.record, kind))
            continue;
        struct request_socket_view socket = {0};
        carry_socket(&carrier, &socket);
        if (!carrier.bad_key)
            result = request_socket_adopt(server, &socket);
        if (!carrier.bad_key && result == 0)
            result = request_sockets_add(server, &sockets, &socket.address, failure);
        carrier.record->is_adopted = true;
        result = handover_judge(state, &carrier, result, failure);
    }
    // Not by a commit, whose sweep could close one that the earlier program wants back.
    server->live = sockets;
    return result;
}

int saved_daemon_adopt_sockets(struct daemon *daemon, struct state *state, struct failure *failure)
{
    int result = adopt_sockets(&daemon->control, "control_socket", state, failure);
    return result < 0 ? result : adopt_sockets(&daemon->metrics, "metrics_socket", state, failure);
}

int saved_daemon_take(struct state *state, const char *kind, size_t *at)
{
    int fd = -1;
    for (; *at < state->record_count && fd < 0; ++*at) {
        struct carrier carrier = {.record = &state->records[*at]};
        if (state_record_is(carrier.record, kind)) {
            carry_descriptor(&carrier, "fd", &fd);
            carrier.record->is_adopted = true;
        }
    }
    return fd;
}
