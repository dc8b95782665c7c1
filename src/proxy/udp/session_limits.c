// Sessions count under the limits of connections. Source addresses can be forged, so at a limit a
// new client replaces the oldest session that no server has answered. An answered one is never
// closed to make room, and sessions leave half of a limit to the streams that share it.
#include <limits.h>

#include "proxy/limits/slots.h"
#include "proxy/udp/session.h"

// A burst of clients must not evict each other before a near server can answer any of them.
#define MIN_EVICTION_AGE (25 * MILLISECOND)
#define MAX_LISTS_COMPARED 8

static struct unanswered_sessions *unanswered_of(const struct connection *connection)
{
    return &connection->settings->listener->unanswered[connection->worker->index];
}

void session_mark_unanswered(struct session *session)
{
    struct unanswered_sessions *unanswered = unanswered_of(&session->connection);
    if (!list_is_linked(&unanswered->node)) {
        list_init(&unanswered->sessions);
        list_append(&session_udp(session)->unanswered_lists, &unanswered->node);
    }
    list_append(&unanswered->sessions, &session->unanswered);
}

void session_mark_answered(struct session *session)
{
    struct unanswered_sessions *unanswered = unanswered_of(&session->connection);
    if (!list_is_linked(&session->unanswered))
        return;
    list_remove(&session->unanswered);
    if (list_is_empty(&unanswered->sessions))
        list_remove(&unanswered->node);
}

static struct connection *oldest_of(const struct unanswered_sessions *unanswered)
{
    if (!list_is_linked(&unanswered->node))
        return NULL;
    return &CONTAINER_OF(unanswered->sessions.next, struct session, unanswered)->connection;
}

static bool evict(struct connection *oldest, nanoseconds now)
{
    if (!oldest || now - oldest->accepted_at < MIN_EVICTION_AGE)
        return false;
    connection_close(oldest, CLOSE_CROWDED_OUT);
    return true;
}

bool session_evict_oldest(struct udp_worker *udp, nanoseconds now)
{
    struct list *lists = &udp->unanswered_lists;
    struct connection *oldest = NULL;
    // With many listeners, each call compares the next few.
    for (int i = 0; i < MAX_LISTS_COMPARED && !list_is_empty(lists); i++) {
        struct unanswered_sessions *first =
            CONTAINER_OF(lists->next, struct unanswered_sessions, node);
        if (!oldest || oldest_of(first)->accepted_at < oldest->accepted_at)
            oldest = oldest_of(first);
        list_remove(&first->node);
        list_append(lists, &first->node);
    }
    return evict(oldest, now);
}

static bool take_one(_Atomic unsigned *count, unsigned limit)
{
    if (++*count <= limit)
        return true;
    --*count;
    return false;
}

static bool enter_listener(struct connection *connection)
{
    const struct listener_settings *settings = connection->settings;
    struct listener *listener = settings->listener;
    unsigned limit = settings->conf->limit ? settings->conf->limit->total : UINT_MAX;
    if (!take_one(&listener->sessions, listener_settings_max_sessions(settings)))
        return false;
    connection->is_admitted = take_one(&listener->admitted, limit);
    if (!connection->is_admitted)
        listener->sessions--;
    return connection->is_admitted;
}

static bool enter_process(struct proxy *proxy)
{
    if (!take_one(&proxy->sessions, proxy->max_sessions))
        return false;
    if (slot_reserve(proxy) == 0)
        return true;
    proxy->sessions--;
    return false;
}

static enum drop_reason enter_client(struct connection *connection, nanoseconds now)
{
    const struct listen_conf *conf = connection->settings->conf;
    struct client_limits limits = {.connections = conf->limit ? conf->limit->per_client : 0,
                                   .rate = conf->connection_rate};
    if (!limits.connections && !limits.rate)
        return DROP_NONE;
    enum close_reason refusal = client_table_enter(&connection->settings->listener->clients,
                                                   &connection->client, limits, now);
    connection->is_client_counted = refusal == CLOSE_NONE;
    switch (refusal) {
    case CLOSE_NONE:
        return DROP_NONE;
    case CLOSE_CLIENT_LIMIT:
        return DROP_CLIENT_LIMIT;
    case CLOSE_RATE_LIMIT:
        return DROP_RATE_LIMIT;
    default:
        return DROP_NO_RESOURCES;
    }
}

static void leave_listener(struct connection *connection)
{
    if (connection->is_admitted)
        connection->settings->listener->sessions--;
    connection_leave_limits(connection);
}

enum drop_reason session_admit(struct connection *connection, nanoseconds now)
{
    static struct log_limit limit_log;
    struct proxy *proxy = connection->worker->proxy;
    // The client's own limits come first, so that a client which is over them evicts nobody.
    enum drop_reason refusal = enter_client(connection, now);
    if (refusal == DROP_NONE && !enter_listener(connection) &&
        !(evict(oldest_of(unanswered_of(connection)), now) && enter_listener(connection)))
        refusal = DROP_LISTENER_LIMIT;
    if (refusal == DROP_NONE && !enter_process(proxy) &&
        !(session_evict_oldest(connection->worker->udp, now) && enter_process(proxy))) {
        refusal = DROP_CONNECTION_LIMIT;
        log_limited(&limit_log, LOG_LEVEL_WARN,
                    "at the limit of %u UDP sessions or %u connections: new clients' datagrams are "
                    "dropped; raise max-connections, the descriptor limit or the local port range",
                    proxy->max_sessions, proxy->max_connections);
    }
    if (refusal != DROP_NONE)
        leave_listener(connection);
    return refusal;
}

void session_leave_limits(struct connection *connection)
{
    leave_listener(connection);
    connection->worker->proxy->sessions--;
}

void session_cancel_admission(struct connection *connection)
{
    session_leave_limits(connection);
    slot_release(connection->worker->proxy);
}

void session_count_restored(const struct connection *connection)
{
    connection->settings->listener->sessions += connection->is_admitted;
    connection->worker->proxy->sessions++;
}
