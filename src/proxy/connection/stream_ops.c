// How others look at a stream connection, and how it gets through an upgrade.
#include <errno.h>

#include "proxy/connection/stream_internal.h"
#include "spliced/base/socket.h"
#include "spliced/proxy/connection/keepalive.h"
#include "spliced/proxy/connection/saved.h"
#include "spliced/proxy/observe/diagnose.h"
#include "spliced/relay/stream/timing.h"

const char *stream_server_name(const struct stream *stream)
{
    const struct setup *setup = stream_setup(stream);
    if (!setup)
        return stream->server_name;
    const char *name = setup->preread ? setup->preread->server_name.text : "";
    return *name ? name : NULL;
}

struct tls_view stream_view_tls(const struct stream *stream, enum side side)
{
    const struct tls_session *tls = relay_tls(&stream->relay, side);
    if (!tls)
        return (struct tls_view){0};
    return (struct tls_view){.is_used = true,
                             .is_offloaded = tls_is_offloaded(tls),
                             .is_established = connection_is_routed(&stream->connection),
                             .was_resumed = tls_was_resumed(tls)};
}

// NULL unless it waits for a server.
static struct dial *queued_dial(const struct connection *connection)
{
    struct setup *setup = stream_setup(stream_of(connection));
    return setup && setup->dial.state == DIAL_QUEUED ? &setup->dial : NULL;
}

static void view_stream(struct connection *connection, unsigned parts, struct traffic_view *view)
{
    struct stream *stream = stream_of(connection);
    struct relay *relay = &stream->relay;
    if (parts & VIEW_KERNEL_BYTES)
        relay_catch_up(relay);
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        const struct direction *direction = &relay->directions[side];
        view->directions[side] = (struct direction_traffic){
            .read = direction->offset,
            .delivered = relay_delivered(relay, side),
            .queued = parts & VIEW_QUEUED ? relay_queued(relay, side) : 0,
            .moved_at = direction->moved_at,
            .path = (enum byte_path)direction->last_path,
            .is_at_end = direction->is_at_end,
            .is_finished = relay_is_finished(relay, side),
        };
        view->tls[side] = stream_view_tls(stream, side);
    }
    if (parts & VIEW_LOCAL)
        view->local = socket_local_endpoint(relay_fd(relay, SIDE_CLIENT));
    if (parts & VIEW_SOURCE && relay_is_tcp(relay, SIDE_SERVER))
        view->source = socket_local_endpoint(relay_fd(relay, SIDE_SERVER));
    view->server_name = stream_server_name(stream);
    view->abort_reason = (enum close_reason)relay->abort_reason;
    view->is_queued = queued_dial(connection) != NULL;
    view->is_in_kernel = relay_is_in_kernel(relay);
    // OpenSSL cannot export a session, and a half-sent PROXY header or a `starttls` under way is
    // not worth a format.
    const struct setup *setup = stream_setup(stream);
    view->needs_finisher = view->tls[SIDE_CLIENT].is_used || view->tls[SIDE_SERVER].is_used ||
                           (setup && setup->dial.state == DIAL_HANDSHAKING) ||
                           (setup && setup->preread && setup->preread->starttls.stage);
}

static void diagnose(struct connection *connection, bool with_kernel_facts, nanoseconds now,
                     struct diagnosis *diagnosis)
{
    const struct stream *stream = stream_of(connection);
    relay_diagnose(&stream->relay, now, diagnosis);
    nanoseconds connecting = connection->connect_microseconds * MICROSECOND;
    if (connection->state == CONNECTION_CONNECTING) {
        const struct dial *dial = &stream->setup->dial;
        connecting = now - stream->setup->routed_at;
        diagnosis->held_by_proxy +=
            dial->queued_for + (dial->state == DIAL_QUEUED ? now - dial->started_at : 0);
    }
    // The time in the queue is not kept apart from spliced's other delays.
    diagnosis->connecting = MAX(connecting - diagnosis->held_by_proxy, 0);
    for (enum side side = SIDE_CLIENT; with_kernel_facts && side <= SIDE_SERVER; side++)
        if (relay_is_tcp(&stream->relay, side))
            diagnosis->legs[side] = leg_facts_of_socket(relay_fd(&stream->relay, side));
}

static struct relay_observer **observers(struct connection *connection, bool will_add)
{
    struct relay *relay = &stream_of(connection)->relay;
    if (will_add)
        relay_prepare_to_observe(relay);
    return connection_is_relaying(connection) ? &relay->observers : NULL;
}

static void save(struct connection *connection, struct saved_connection *saved)
{
    const struct stream *stream = stream_of(connection);
    const struct setup *setup = stream_setup(stream);
    connection_save_common(connection, saved);
    saved->server_name = stream_server_name(stream);
    saved->owes_keepalive = connection->owes_keepalive;
    relay_save(&stream->relay, &saved->relay);
    relay_save_timing(&stream->relay, &saved->diagnosis, &saved->is_answer_due);
    if (!setup)
        return;
    if (setup->preread) {
        saved->header = (struct bytes){setup->preread->header.data, setup->preread->header.length};
        saved->input = (struct bytes){setup->preread->input.data, setup->preread->input.length};
    }
    if (connection->state == CONNECTION_CONNECTING) {
        saved->phase = PHASE_DIAL;
        saved->routed_at = setup->routed_at;
        saved->is_passthrough = setup->is_passthrough;
        saved->dial = dial_progress(&setup->dial);
        saved->server = saved->dial.server ? saved->dial.server->entry.key : NULL;
    } else {
        saved->phase = connection->state == CONNECTION_READING_HEADER ? PHASE_HEADER : PHASE_HELLO;
        // A cancel request is dialled without being routed, and its finisher must keep the socket.
        saved->dial.fd = setup->dial.upstream ? setup->dial.fd : -1;
    }
}

static void move_to_loop(struct connection *connection, struct ev_loop *from)
{
    struct stream *stream = stream_of(connection);
    struct setup *setup = stream_setup(stream);
    struct ev_loop *to = connection->worker->loop;
    // The observers' captures and sockets stay with the daemon.
    stream->relay.observers = NULL;
    keepalive_set_if_owed(stream);
    relay_move_to_loop(&stream->relay, from, to);
    if (setup)
        dial_move_to_loop(&setup->dial, from, to);
    if (setup && setup->preread)
        preread_move_to_loop(setup->preread, from, to);
}

static void abandon(struct connection *connection)
{
    const struct setup *setup = stream_setup(stream_of(connection));
    if (setup && setup->preread)
        pending_handshake_remove(&setup->preread->pending);
    struct dial *dial = queued_dial(connection);
    if (dial)
        upstream_cancel_request(dial->upstream, &dial->request, false);
}

const struct connection_ops stream_ops = {
    .close = stream_close,
    .view = view_stream,
    .diagnose = diagnose,
    .observers = observers,
    .save = save,
    .move_to_loop = move_to_loop,
    .abandon = abandon,
};

void stream_grant_server(struct connection *connection, const char *key)
{
    struct dial *dial = queued_dial(connection);
    if (dial)
        dial_grant(dial, key);
}

void stream_extend_queue_time(struct connection *connection, nanoseconds time)
{
    struct dial *dial = queued_dial(connection);
    // Its timer is left alone: that also polls for the client's reset, and rereads the deadline.
    if (dial && dial->deadline < DURATION_OFF)
        dial->deadline += time;
}

struct connection *stream_new_saved(struct worker *worker, struct listener_settings *settings,
                                    unsigned target, const struct saved_connection *saved)
{
    struct connection common = connection_of_saved(worker, saved);
    common.target = target & CONNECTION_TARGET_MASK;
    common.owes_keepalive = saved->owes_keepalive && saved->phase == PHASE_RELAY;
    // From either, the steps that follow lead to the state that it had.
    common.state = saved->phase == PHASE_RELAY ? CONNECTION_OPEN : CONNECTION_ACCEPTED;
    struct stream *stream = stream_new(common, settings);
    return stream ? &stream->connection : NULL;
}

static int restore_relaying(struct stream *stream, const struct saved_connection *saved)
{
    struct connection *connection = &stream->connection;
    connection_restore_server(connection, saved->server);
    if (connection->server)
        stream->relay.server_counts = &connection->server->counts[connection->worker->index];
    stream->server_name = saved->server_name ? strdup(saved->server_name) : NULL;
    return saved->server_name && !stream->server_name ? -ENOMEM : 0;
}

static int restore_setup(struct stream *stream, struct saved_connection *saved)
{
    struct setup *setup = stream->setup;
    if (saved->phase != PHASE_DIAL || saved->header.length || saved->input.length) {
        struct proxy_header *whole_header = saved->phase == PHASE_HEADER ? NULL : &setup->origin;
        if (!stream_add_preread(stream) ||
            preread_restore(setup->preread, saved->header, saved->input, whole_header) < 0)
            return -ENOMEM;
    }
    if (saved->phase != PHASE_DIAL) {
        preread_start(setup->preread);
        stream_wait_for_client(stream, saved->phase == PHASE_HEADER ? CONNECTION_READING_HEADER
                                                                    : CONNECTION_READING_HELLO);
        return 0;
    }
    if (setup->preread)
        preread_describe_client(setup->preread, NULL, &setup->origin);
    setup->is_passthrough = saved->is_passthrough;
    struct dial_progress *dial = &saved->dial;
    dial->server =
        dial->fd >= 0 ? connection_find_server(&stream->connection, saved->server) : NULL;
    if (!dial->server)
        close_fd(&dial->fd);
    stream_connect(stream, MAX(MIN(saved->routed_at, clock_now()), 1), dial);
    return 0;
}

int stream_restore(struct connection *connection, struct saved_connection *saved)
{
    struct stream *stream = stream_of(connection);
    int result = relay_restore(&connection->worker->relay, &stream->relay, &saved->relay);
    relay_restore_timing(&stream->relay, &saved->diagnosis, saved->is_answer_due);
    if (saved->phase == PHASE_RELAY)
        return restore_relaying(stream, saved) < 0 ? -ENOMEM : result;
    if (result == 0)
        result = restore_setup(stream, saved);
    if (result < 0)
        close_fd(&saved->dial.fd);
    return result;
}

void stream_resume(struct connection *connection)
{
    struct stream *stream = stream_of(connection);
    keepalive_set_if_owed(stream);
    relay_resume(&connection->worker->relay, &stream->relay);
}
