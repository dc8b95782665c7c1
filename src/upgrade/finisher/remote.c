#include "upgrade/finisher/remote.h"

#include "spliced/proxy/proxy.h"

static void ask_to_close(struct connection *connection, enum close_reason reason)
{
    struct remote_connection *remote = remote_connection_of(connection);
    remote->ask_to_close(remote, reason);
}

static void view_remote(struct connection *connection, UNUSED unsigned parts,
                        struct traffic_view *view)
{
    *view = remote_connection_of(connection)->traffic;
}

// An answer that was awaited at the last report still is, or there would be a newer report.
static void diagnose(struct connection *connection, UNUSED bool with_kernel_facts, nanoseconds now,
                     struct diagnosis *diagnosis)
{
    const struct remote_connection *remote = remote_connection_of(connection);
    *diagnosis = remote->diagnosis;
    if (diagnosis->response.awaited && !remote->traffic.directions[SIDE_SERVER].is_at_end)
        diagnosis->response.awaited += MAX(now - connection->accepted_at - diagnosis->age, 0);
}

static struct relay_observer **observers(struct connection *connection, UNUSED bool will_add)
{
    return &remote_connection_of(connection)->observers;
}

static void save(struct connection *connection, struct saved_connection *saved)
{
    connection_save_as_remote(connection, saved);
    saved->finisher = remote_connection_of(connection)->pid;
}

static void abandon(struct connection *connection)
{
    queueing_leave(&remote_connection_of(connection)->queue);
}

// It never stays in a new finisher, so it never moves to another loop.
static const struct connection_ops remote_ops = {
    .is_in_finisher = true,
    .close = ask_to_close,
    .view = view_remote,
    .diagnose = diagnose,
    .observers = observers,
    .save = save,
    .abandon = abandon,
};

struct remote_connection *remote_connection_of(const struct connection *connection)
{
    return connection->ops == &remote_ops
               ? CONTAINER_OF(connection, struct remote_connection, connection)
               : NULL;
}

// The state is the finisher's to decide, and a report may skip several.
static void take_traffic(struct remote_connection *remote, const struct saved_connection *report)
{
    struct traffic_view *traffic = &remote->traffic;
    remote->connection.state = report->state;
    remote->diagnosis = report->diagnosis;
    traffic->source = report->source;
    traffic->is_queued = report->is_queued;
    traffic->abort_reason = report->relay.abort_reason;
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        const struct saved_side *reported = &report->relay.sides[side];
        struct direction_traffic *direction = &traffic->directions[side];
        if (reported->offset > direction->read)
            direction->path = reported->last_path;
        direction->read = direction->delivered = MAX(direction->read, reported->offset);
        direction->moved_at = MIN(reported->moved_at, clock_now());
        direction->is_at_end = direction->is_finished = reported->is_at_end;
        bool was_established = traffic->tls[side].is_established;
        traffic->tls[side] = report->tls[side];
        traffic->tls[side].is_established |= was_established;
    }
}

struct remote_connection *remote_connection_new(struct proxy *proxy,
                                                struct listener_settings *settings,
                                                const struct saved_connection *saved)
{
    struct remote_connection *remote = calloc(1, sizeof(*remote));
    char *name = saved->server_name ? strdup(saved->server_name) : NULL;
    if (!remote || (saved->server_name && !name)) {
        free(remote);
        free(name);
        return NULL;
    }
    remote->connection = connection_of_saved(proxy->workers[REMOTE_WORKER], saved);
    remote->connection.ops = &remote_ops;
    remote->traffic.server_name = name;
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++)
        remote->traffic.directions[side].path = saved->relay.sides[side].last_path;
    take_traffic(remote, saved);
    connection_register(&remote->connection, settings);
    connection_restore_server(&remote->connection, saved->server);
    return remote;
}

// Since the last report, it may have been admitted or routed, or have found a server.
static void update_route(struct remote_connection *remote, const struct saved_connection *report)
{
    struct connection *connection = &remote->connection;
    struct listener_counts *counts = connection_counts(connection);
    connection->client = report->client;
    connection->local = report->local;
    connection_restore_limits(connection, report);
    if (!remote->traffic.server_name && report->server_name)
        remote->traffic.server_name = strdup(report->server_name);
    struct listener_settings *settings =
        listener_settings_for_saved(connection->worker->proxy, report);
    if (settings) {
        listener_settings_drop(connection->settings);
        connection->settings = settings;
    }
    counter_add(&counts->fallbacks, report->has_fallen_back && !connection->has_fallen_back);
    connection->has_fallen_back = report->has_fallen_back;
    connection->has_connected = report->has_connected;
    connection->connect_microseconds = report->connect_microseconds;
    if (report->has_connected)
        listener_count_connect(counts, report->connect_microseconds * MICROSECOND);
    if (connection->server)
        return;
    connection_restore_server(connection, report->server);
    if (connection->server)
        connection->server->connected += report->has_connected;
}

static void count_progress(struct remote_connection *remote, enum side side,
                           const struct traffic_view *before)
{
    const struct connection *connection = &remote->connection;
    const struct traffic_view *traffic = &remote->traffic;
    if (traffic->tls[side].is_established && !before->tls[side].is_established)
        connection_count_tls(connection, side, traffic->tls[side]);

    const struct direction_traffic *direction = &traffic->directions[side];
    uint64_t moved = direction->delivered - before->directions[side].delivered;
    counter_add(&connection_counts(connection)->relay.bytes[side][direction->path], moved);
    if (connection->server)
        counter_add(&connection->server->counts[REMOTE_WORKER].bytes[side], moved);

    bool has_finished = direction->is_at_end && !before->directions[side].is_at_end &&
                        traffic->abort_reason == CLOSE_DONE;
    for (struct relay_observer *at = remote->observers; at; at = at->next) {
        at->calls->missed(at, side, direction->read);
        if (has_finished)
            at->calls->finished(at, side);
    }
}

void remote_connection_update(struct remote_connection *remote,
                              const struct saved_connection *report)
{
    if (report->has_fallen_back != remote->connection.has_fallen_back)
        queueing_release(&remote->queue);
    else if (!report->is_queued)
        queueing_leave(&remote->queue);
    if (!connection_is_relaying(&remote->connection))
        update_route(remote, report);
    struct traffic_view before = remote->traffic;
    take_traffic(remote, report);
    count_progress(remote, SIDE_CLIENT, &before);
    count_progress(remote, SIDE_SERVER, &before);
    if (!report->is_queued && report->state != CONNECTION_CONNECTING)
        queueing_release(&remote->queue);
}

void remote_connection_end(struct remote_connection *remote, enum close_reason reason)
{
    queueing_release(&remote->queue);
    connection_record_close(&remote->connection, reason);
    connection_leave_limits(&remote->connection);
    observers_close(&remote->observers, reason);
    connection_unregister(&remote->connection);
    free((void *)remote->traffic.server_name);
    free(remote);
}
