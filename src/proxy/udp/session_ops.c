// How others look at a session, and how it gets through an upgrade.
#include <errno.h>

#include "proxy/udp/session.h"
#include "spliced/base/socket.h"
#include "spliced/proxy/connection/saved.h"
#include "spliced/proxy/listen/listen_socket.h"
#include "spliced/relay/datagram/options.h"

static void view_session(struct connection *connection, unsigned parts, struct traffic_view *view)
{
    const struct session *session = session_of(connection);
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        const struct session_direction *direction = &session->directions[side];
        view->directions[side] = (struct direction_traffic){.read = direction->bytes,
                                                            .delivered = direction->bytes,
                                                            .datagrams = direction->datagrams,
                                                            .moved_at = direction->moved_at,
                                                            .path = PATH_COPY};
    }
    if (!connection_is_relaying(connection) && session->setup)
        view->directions[SIDE_CLIENT].queued = session->setup->held.length;
    if (parts & VIEW_SOURCE && session->socket)
        view->source = socket_local_endpoint(session->socket->io.fd);
    view->local = connection->local;
    view->server_name = session->server_name;
    view->abort_reason = CLOSE_DONE;
    view->is_queued = connection->state == CONNECTION_CONNECTING;
}

static void diagnose(struct connection *connection, UNUSED bool with_kernel_facts, nanoseconds now,
                     struct diagnosis *diagnosis)
{
    const struct session *session = session_of(connection);
    diagnosis->response = session->response;
    if (session->is_answer_due)
        diagnosis->response.awaited = MAX(now - session->directions[SIDE_CLIENT].moved_at, 0);
    if (connection->state == CONNECTION_CONNECTING)
        diagnosis->held_by_proxy = now - connection->accepted_at;
}

static struct relay_observer **observers(struct connection *connection, UNUSED bool will_add)
{
    return connection_is_relaying(connection) ? &session_of(connection)->observers : NULL;
}

static void save(struct connection *connection, struct saved_connection *saved)
{
    const struct session *session = session_of(connection);
    connection_save_common(connection, saved);
    saved->server_name = session->server_name;
    saved->diagnosis.response = session->response;
    saved->is_answer_due = session->is_answer_due;
    saved->session = (struct saved_session){
        .bind = listen_socket_udp_name(session->receiver->listen_socket),
        .path = session->path,
        .directions = {session->directions[SIDE_CLIENT], session->directions[SIDE_SERVER]},
        .fd = -1,
        .expects_header = session->expects_header,
    };
    // One that has no server yet is routed again, by the new conf.
    if (!connection_is_relaying(connection)) {
        saved->phase = PHASE_HELLO;
        saved->header = (struct bytes){session->setup->header.data, session->setup->header.length};
        saved->input = (struct bytes){session->setup->held.data, session->setup->held.length};
        return;
    }
    datagram_socket_settle(session_udp(session)->io, session->socket);
    saved->session.fd = session->socket->io.fd;
    saved->session.kernel_drops = session->socket->kernel_drops;
    saved->session.has_heard_server = session->has_heard_server;
    if (session->header) {
        saved->session.sent_header = (struct bytes){session->header->data, session->header->length};
        saved->session.header_use = session->header->use;
    }
    if (session->retry && session->retry->may_resend) {
        saved->session.may_resend = true;
        saved->session.first_datagram =
            (struct bytes){session->retry->data, session->retry->length};
        saved->session.attempts = session->retry->attempts;
    }
}

static void abandon(struct connection *connection)
{
    if (!connection_is_relaying(connection))
        session_setup_abandon(session_of(connection));
}

// No session needs a finisher, so none moves to a new loop.
const struct connection_ops session_ops = {
    .is_udp = true,
    .close = session_close,
    .view = view_session,
    .diagnose = diagnose,
    .observers = observers,
    .save = save,
    .abandon = abandon,
};

struct connection *session_new_saved(struct proxy *proxy, struct listener_settings *settings,
                                     const struct saved_connection *saved)
{
    struct receiver *receiver =
        listen_socket_find_receiver(proxy, saved->session.bind, saved->worker);
    bool is_open = saved->phase == PHASE_RELAY;
    if (!receiver || !(is_open || settings->serves_udp))
        return NULL;
    struct connection common = connection_of_saved(receiver->worker, saved);
    common.state = is_open ? CONNECTION_OPEN : CONNECTION_ACCEPTED;
    common.has_fallen_back &= is_open;
    struct session *session = session_new(&common, settings, receiver, &saved->session.path);
    return session ? &session->connection : NULL;
}

int session_restore(struct connection *connection, struct saved_connection *saved)
{
    struct session *session = session_of(connection);
    struct saved_session *own = &saved->session;
    session_count_restored(connection);
    session->expects_header = own->expects_header;
    if (own->directions[SIDE_SERVER].datagrams == 0)
        session_mark_unanswered(session);
    if (saved->phase != PHASE_RELAY) {
        session_setup_restore(session, saved->header, saved->input);
        return 0;
    }
    memcpy(session->directions, own->directions, sizeof(session->directions));
    session->has_heard_server = own->has_heard_server;
    session->response = saved->diagnosis.response;
    session->is_answer_due = saved->is_answer_due;
    connection_restore_server(connection, saved->server);
    if (!(session->socket = server_socket_adopt(take_fd(&own->fd))))
        return -ENOMEM;
    session->socket->kernel_drops = own->kernel_drops;
    // Where it was bound is not saved, so it must not become a spare.
    session->socket->has_own_source = true;
    // It may have GRO already, so it cannot be read singly.
    udp_allow_gro(session->socket->io.fd);
    session_start_socket(session);
    session_schedule(session, WHEEL_TICK);
    if (own->may_resend)
        session_keep_first_datagram(session, own->first_datagram);
    if (session->retry)
        session->retry->attempts = own->attempts;
    if (saved->server_name && !(session->server_name = strdup(saved->server_name)))
        return -ENOMEM;
    return session_set_header(session, own->sent_header, own->header_use);
}
