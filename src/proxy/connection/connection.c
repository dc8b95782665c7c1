#include "spliced/proxy/connection/connection.h"

#include <inttypes.h>

#include "proxy/limits/slots.h"
#include "proxy/observe/access_record.h"
#include "spliced/proxy/observe/client_totals.h"
#include "spliced/proxy/proxy.h"
#include "spliced/proxy/recent/recent_list.h"

struct traffic_view connection_view(struct connection *connection, unsigned parts)
{
    struct traffic_view view = {0};
    connection->ops->view(connection, parts, &view);
    return view;
}

const struct endpoint *connection_local(struct connection *connection)
{
    if (connection->local.family == AF_UNSPEC)
        connection->local = connection_view(connection, VIEW_LOCAL).local;
    return &connection->local;
}

// The conf's checks cover only the bound ports, and a header must not open the server's others.
uint16_t connection_dialled_port(struct connection *connection)
{
    return connection->has_unbound_port ? 0 : connection_local(connection)->port;
}

const struct target *connection_target(const struct connection *connection)
{
    return &connection->settings
                ->targets[connection->has_fallen_back ? TARGET_FALLBACK : connection->target];
}

const char *connection_upstream_name(const struct connection *connection)
{
    const struct upstream *upstream = connection_target(connection)->upstream;
    return upstream && connection_is_routed(connection) ? upstream->entry.key : NULL;
}

nanoseconds connection_idle(const struct connection *connection,
                            const struct direction_traffic *direction, nanoseconds now)
{
    return MAX(now - MAX(direction->moved_at, connection->accepted_at), 0);
}

void connection_register(struct connection *connection, struct listener_settings *settings)
{
    connection->settings = listener_settings_hold(settings);
    list_append(&connection->worker->connections, &connection->node);
    connection->worker->accepting.connections++;
}

void connection_set_state(struct connection *connection, enum connection_state state)
{
    if (!connection_state_may_change(connection->state, state))
        log_error("internal error: connection %" PRIu64 " went from state %d to state %d",
                  connection->id, connection->state, state);
    connection->state = state;
}

void connection_count_tls(const struct connection *connection, enum side side, struct tls_view tls)
{
    struct listener_counts *counts = connection_counts(connection);
    counter_add(&counts->tls_sessions[side][tls.is_offloaded], 1);
    counter_add(&counts->tls_resumed[side], tls.was_resumed);
}

static void log_close(struct connection *connection, enum close_reason reason)
{
    struct traffic_view view = connection_view(connection, 0);
    log_debug(
        "connection %" PRIu64 " closed: %s listener=%s client=%s server=%s "
        "client_bytes=%" PRIu64 " server_bytes=%" PRIu64,
        connection->id, close_reason_word(reason), listener_settings_name(connection->settings),
        endpoint_text(&connection->client).text,
        connection->server
            ? server_address_text_for(connection->server, connection_local(connection)->port).text
            : "-",
        view.directions[SIDE_CLIENT].delivered, view.directions[SIDE_SERVER].delivered);
}

void connection_record_close(struct connection *connection, enum close_reason reason)
{
    struct proxy *proxy = connection->worker->proxy;
    if (proxy->role == ROLE_FINISHER) {
        proxy->report_close(connection, reason);
    } else {
        client_totals_note_close(connection);
        if (log_shows(LOG_LEVEL_DEBUG))
            log_close(connection, reason);
        struct summary summary;
        summary_take(&summary, connection, reason);
        access_record_write(&proxy->access_log, connection, reason, &summary.diagnosis);
        recent_list_add(proxy->recent, &summary);
    }
    counter_add(&connection_counts(connection)->closed[reason], 1);
}

void connection_leave_limits(struct connection *connection)
{
    struct listener *listener = connection->settings->listener;
    if (connection->is_admitted)
        listener->admitted--;
    if (connection->is_client_counted)
        client_table_leave(&listener->clients, &connection->client, clock_now());
}

void connection_unregister(struct connection *connection)
{
    struct worker *worker = connection->worker;
    upstream_release(connection->server);
    listener_settings_drop(connection->settings);
    if (worker->scan_next == &connection->node)
        worker->scan_next = connection->node.next;
    list_remove(&connection->node);
    worker->accepting.connections--;
    slot_release(worker->proxy);
}
