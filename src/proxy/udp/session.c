// The life of a session, from its first datagram to its close.
//
//   ACCEPTED       session_start has admitted it. Most sessions open at once.
//   READING_HELLO  Routes by name need the QUIC Initials; see session_setup.c.
//   CONNECTING     It waits for a server. Its datagrams are held.
//   OPEN           Datagrams pass both ways. If its server fails, it moves to another.
//
// session_close is the only way out. It frees the session, so a function that may reach it is the
// last thing that its caller does.
#include "proxy/udp/session.h"

#include <errno.h>

#include "spliced/base/timeout.h"
#include "spliced/proxy/observe/mirror_observer.h"
#include "spliced/proxy/proxy.h"
#include "spliced/proxy/shadow/shadow.h"
#include "spliced/upstream/health/health.h"

// ICMP reports an absent host only after three seconds.
#define FIRST_DATAGRAM_TIME (5 * SECOND)
// No client says that it has finished, so every shutdown would take the whole drain-timeout.
#define DRAINING_IDLE_TIMEOUT (2 * SECOND)

// Starting

struct session *session_new(const struct connection *common, struct listener_settings *settings,
                            struct receiver *receiver, const struct datagram_path *path)
{
    struct session *session = malloc(sizeof(*session));
    if (!session)
        return NULL;
    *session = (struct session){.connection = *common, .path = *path};
    session->connection.ops = &session_ops;
    connection_register(&session->connection, settings);
    receiver_add_session(receiver, session);
    session_table_add(session);
    return session;
}

void session_start(const struct arrival *arrival)
{
    struct receiver *receiver = arrival->receiver;
    struct connection common = {
        .worker = receiver->worker,
        .settings = receiver->settings,
        .accepted_at = arrival->now,
        .state = CONNECTION_ACCEPTED,
        .has_unbound_port = arrival_has_unbound_port(arrival),
        .client = arrival->origin.source,
        .local = arrival->origin.destination,
    };
    enum drop_reason refusal = session_admit(&common, arrival->now);
    if (refusal != DROP_NONE) {
        datagram_drop(receiver->socket.counts, refusal);
        return;
    }
    struct session *session = session_new(&common, receiver->settings, receiver, arrival->path);
    if (!session) {
        session_cancel_admission(&common);
        datagram_drop(receiver->socket.counts, DROP_NO_RESOURCES);
        return;
    }
    session->connection.id = ++receiver->worker->proxy->last_connection_id;
    counter_add(&connection_counts(&common)->accepted, 1);
    session->expects_header = arrival->header.length > 0;
    session_mark_unanswered(session);
    session_begin(session, arrival);
}

void session_open(struct session *session)
{
    struct connection *connection = &session->connection;
    connection_set_state(connection, CONNECTION_OPEN);
    session_schedule(session, MIN(connection->settings->datagrams.timeout, FIRST_DATAGRAM_TIME));
    mirror_observer_attach_mirrors(connection);
    shadow_attach(connection);
}

// Relaying

static void note_response(struct session *session, nanoseconds now)
{
    const struct connection *connection = &session->connection;
    nanoseconds time = MAX(now - session->directions[SIDE_CLIENT].moved_at, 0);
    session->response.count++;
    session->response.total += time;
    session->response.max = MAX(session->response.max, time);
    if (connection->server)
        histogram_add(&connection->server->counts[connection->worker->index].response_times, time);
}

static void note_datagram(struct session *session, enum side sender, struct bytes datagram,
                          nanoseconds now)
{
    struct session_direction *direction = &session->directions[sender];
    struct connection *connection = &session->connection;
    for (struct relay_observer *at = session->observers; at; at = at->next)
        at->calls->copied(at, sender, direction->bytes, datagram.data, datagram.length);
    if (sender == SIDE_SERVER && session->is_answer_due)
        note_response(session, now);
    session->is_answer_due = sender == SIDE_CLIENT;
    direction->bytes += datagram.length;
    direction->datagrams++;
    direction->moved_at = now;
    if (connection->server)
        counter_add(&connection->server->counts[connection->worker->index].bytes[sender],
                    datagram.length);
}

void session_forward(struct session *session, struct bytes datagram, nanoseconds now)
{
    // After a second datagram, an error no longer says which of them did not arrive.
    if (session->directions[SIDE_CLIENT].datagrams == 0)
        session_keep_first_datagram(session, datagram);
    else if (session->retry)
        session->retry->may_resend = false;
    note_datagram(session, SIDE_CLIENT, datagram, now);
    session_send(session, datagram);
}

void session_take(struct session *session, struct bytes datagram, nanoseconds now)
{
    struct connection *connection = &session->connection;
    if (!connection_is_relaying(connection)) {
        session_setup_take(session, datagram);
        return;
    }
    if (connection->server && connection->server->sheds_sessions)
        session_move(session, false);
    session_forward(session, datagram, now);
}

static void on_errors(struct session *session, struct datagram_errors errors)
{
    struct connection *connection = &session->connection;
    bool was_answered = session->directions[SIDE_SERVER].datagrams > 0;
    if (connection->server)
        server_note_errors(connection->server, connection_dialled_port(connection), errors);
    // A route may come back in a moment. If it does not, the server goes down, and then all move.
    bool moves = !was_answered || (errors.was_refused && !session_is_request(session));
    int result = moves ? session_move(session, true) : -ENOENT;
    if (result == 0 && session_resend_first_datagram(session))
        return;
    session_drop_datagrams(session, DROP_UNREACHABLE, errors.count);
    if (!was_answered && (result < 0 || session_is_request(session)))
        session_close(connection, CLOSE_CONNECT_FAILED);
}

static void note_first_answer(struct session *session)
{
    session->has_heard_server = true;
    session_mark_answered(session);
    session_free_retry(session);
    if (session->connection.server)
        health_note_success(session->connection.server);
}

void session_on_server_ready(UNUSED struct ev_loop *loop, ev_io *io, UNUSED int events)
{
    struct session *session = io->data;
    struct datagram_context *context = session_udp(session)->io;
    struct datagram_batch batch = datagram_receive(context, session->socket);
    if (batch.count == 0) {
        struct datagram_errors errors = datagram_take_errors(session->socket);
        if (errors.count)
            on_errors(session, errors);
        return;
    }
    if (!session->has_heard_server)
        note_first_answer(session);
    const uint64_t *answers = &session->directions[SIDE_SERVER].datagrams;
    uint64_t max_answers = session_is_request(session)
                               ? session->connection.settings->datagrams.responses
                               : UINT64_MAX;
    for (struct datagram_run *run = batch.runs; run < batch.runs + batch.count; run++) {
        for (struct bytes datagram; *answers < max_answers && datagram_run_next(run, &datagram);) {
            note_datagram(session, SIDE_SERVER, datagram, batch.now);
            datagram_send(context, &session->receiver->socket, &session->path, (struct bytes){0},
                          datagram);
        }
        if (run->count)
            session_drop_datagrams(session, DROP_UNEXPECTED_ANSWER, run->count);
    }
    if (*answers >= max_answers)
        session_close(&session->connection, CLOSE_DONE);
}

// Ending

// The time for which spliced itself was paused does not count.
static nanoseconds time_left(const struct session *session, nanoseconds since, nanoseconds timeout)
{
    return timeout - running_time_since(session->connection.worker->loop, since);
}

static nanoseconds setup_time_left(const struct session *session)
{
    const struct session_setup *setup = session->setup;
    return session->connection.state == CONNECTION_READING_HELLO
               ? time_left(session, session->connection.accepted_at, setup->conf->handshake_timeout)
               : time_left(session, setup->queued_at, setup->request.queue_timeout);
}

static nanoseconds open_time_left(const struct session *session)
{
    nanoseconds timeout = session->connection.settings->datagrams.timeout;
    nanoseconds since = session->directions[SIDE_CLIENT].moved_at;
    if (session_is_request(session))
        return time_left(session, since, timeout);
    return time_left(session, MAX(since, session->directions[SIDE_SERVER].moved_at),
                     session_udp(session)->is_draining ? MIN(timeout, DRAINING_IDLE_TIMEOUT)
                                                       : timeout);
}

void session_check_time(struct session *session)
{
    bool is_open = connection_is_relaying(&session->connection);
    nanoseconds left = is_open ? open_time_left(session) : setup_time_left(session);
    if (left <= 0 && !is_open) {
        session_setup_time_out(session);
    } else if (left <= 0) {
        session_close(&session->connection,
                      session_is_request(session) ? CLOSE_RESPONSE_TIMEOUT : CLOSE_IDLE_TIMEOUT);
    } else {
        if (is_open && !session_is_request(session))
            session_free_retry(session);
        session_schedule(session, left);
    }
}

static enum drop_reason why_held_are_dropped(enum close_reason reason)
{
    switch (reason) {
    case CLOSE_NO_ROUTE:
    case CLOSE_HANDSHAKE_TIMEOUT:
    case CLOSE_HELLO_TOO_LONG:
        return DROP_NO_ROUTE;
    case CLOSE_CONNECT_FAILED:
        return DROP_UNREACHABLE;
    case CLOSE_CROWDED_OUT:
        return DROP_HOLD_LIMIT;
    case CLOSE_NO_RESOURCES:
        return DROP_NO_RESOURCES;
    default:
        return DROP_NO_SERVER;
    }
}

void session_close_unsent(struct session *session, enum close_reason reason)
{
    session_drop_datagrams(session, why_held_are_dropped(reason), 1);
    session_close(&session->connection, reason);
}

static enum socket_end socket_end_of(const struct session *session, enum close_reason reason)
{
    if (reason == CLOSE_DONE && session_is_request(session))
        return SOCKET_REUSABLE;
    return reason == CLOSE_CONNECT_FAILED || reason == CLOSE_SHUTDOWN ? SOCKET_QUIET
                                                                      : SOCKET_MAY_GET_ANSWERS;
}

void session_close(struct connection *connection, enum close_reason reason)
{
    struct session *session = session_of(connection);
    connection_record_close(connection, reason);
    observers_close(&session->observers, reason);
    if (connection_is_relaying(connection))
        session_free_retry(session);
    else
        session_setup_free(session, why_held_are_dropped(reason));
    enum socket_end end = socket_end_of(session, reason);
    // A spare counts extra answers after its session has gone. The receiver's counters last long
    // enough, because a receiver frees all spares before it releases its listener.
    if (end == SOCKET_REUSABLE)
        session->socket->counts = session->receiver->socket.counts;
    server_socket_close(session_udp(session), session->socket, end);
    session_mark_answered(session);
    session_table_remove(session);
    receiver_remove_session(session);
    session_leave_limits(connection);
    connection_unregister(connection);
    free(session->header);
    free(session->server_name);
    free(session);
}
