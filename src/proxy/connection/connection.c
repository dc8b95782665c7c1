#include "spliced/proxy/connection/connection.h"

#include <errno.h>
#include <inttypes.h>

#include "proxy/limits/admission.h"
#include "spliced/base/socket.h"
#include "spliced/proxy/connection/remote.h"
#include "spliced/proxy/connection/setup.h"
#include "spliced/proxy/listen/acceptor.h"
#include "spliced/proxy/observe/mirror_observer.h"
#include "spliced/proxy/proxy.h"
#include "spliced/proxy/shadow/shadow.h"
#include "spliced/upstream/health/health.h"

static struct listener_counts *counts_of(const struct worker *worker,
                                         const struct listener_settings *settings)
{
    return &settings->listener->counts[worker->index];
}

static void free_setup(struct setup *setup)
{
    dial_free(&setup->dial);
    preread_free(setup->preread);
    free(setup);
}

static void start_relay(struct connection *connection)
{
    struct setup *setup = connection->setup;
    const char *name = connection_server_name(connection);
    AUTO_TEXT struct text first = {0};
    if (setup->preread) {
        first = setup->preread->input;
        setup->preread->input = (struct text){0};
    }
    connection->server_name = name ? strdup(name) : NULL;
    connection->is_relaying = true;
    free_setup(setup);
    // A finisher has no mirrors.
    if (!connection->worker->proxy->report_close) {
        mirror_observer_attach_mirrors(connection);
        shadow_attach(connection);
    }
    relay_start(&connection->worker->relay, &connection->relay,
                (struct bytes){first.data, first.length});
}

void connection_count_tls(const struct connection *connection, enum side side)
{
    const struct tls_session *tls = relay_tls(&connection->relay, side);
    struct listener_counts *counts = counts_of(connection->worker, connection->settings);
    counter_add(&counts->tls_sessions[side][tls_is_offloaded(tls)], 1);
    counter_add(&counts->tls_resumed[side], tls_was_resumed(tls));
}

static void take_server_socket(struct connection *connection, struct dial *dial)
{
    struct worker *worker = connection->worker;
    struct relay *relay = &connection->relay;
    nanoseconds now = clock_now();
    nanoseconds time = now - connection->setup->routed_at;
    connection->has_connected = true;
    connection->connect_microseconds = (uint32_t)MIN(time / MICROSECOND, UINT32_MAX);
    listener_count_connect(counts_of(worker, connection->settings), time);
    relay->server_bytes = connection->server->counts[worker->index].bytes;
    relay_attach(relay, SIDE_SERVER, take_fd(&dial->fd),
                 stream_transport(connection->server->address.any.sa_family));
    keepalive_arrange(connection, now);
    if (dial->early_error)
        relay_fail(relay, SIDE_SERVER, dial->early_error);
    struct tls_session *tls = dial->handshake.tls;
    dial->handshake.tls = NULL;
    if (tls && relay_attach_tls(relay, SIDE_SERVER, tls) < 0)
        relay_fail(relay, SIDE_SERVER, -ENOMEM);
    else if (tls)
        connection_count_tls(connection, SIDE_SERVER);
}

static void go_to_target(struct connection *connection, const struct dial_progress *progress);

static void on_dialled(struct dial *dial, enum dial_outcome outcome)
{
    static const enum close_reason reasons[] = {
        [DIAL_FAILED] = CLOSE_CONNECT_FAILED,     [DIAL_TIMED_OUT] = CLOSE_CONNECT_TIMEOUT,
        [DIAL_NO_SERVER] = CLOSE_NO_SERVER,       [DIAL_QUEUE_TIMED_OUT] = CLOSE_QUEUE_TIMEOUT,
        [DIAL_NO_RESOURCES] = CLOSE_NO_RESOURCES,
    };
    struct connection *connection = CONTAINER_OF(dial, struct setup, dial)->connection;
    if (outcome == DIAL_CLIENT_LEFT) {
        relay_fail(&connection->relay, SIDE_CLIENT, dial->client_error);
        connection_close(connection, (enum close_reason)connection->relay.abort_reason);
        return;
    }
    const struct target *fallback = &connection->settings->targets[TARGET_FALLBACK];
    if (outcome != DIAL_CONNECTED && outcome != DIAL_NO_RESOURCES && !connection->has_fallen_back &&
        (fallback->upstream || fallback->file)) {
        dial_free(dial);
        connection->has_fallen_back = true;
        counter_add(&counts_of(connection->worker, connection->settings)->fallbacks, 1);
        go_to_target(connection, NULL);
        return;
    }
    connection->server = dial->request.server;
    dial->request.server = NULL;
    if (outcome == DIAL_CONNECTED) {
        take_server_socket(connection, dial);
        start_relay(connection);
    } else {
        connection_close(connection, reasons[outcome]);
    }
}

// Only a PROXY header needs it, and on a wildcard it costs a system call.
static void find_destination(struct dial *dial)
{
    struct setup *setup = CONTAINER_OF(dial, struct setup, dial);
    setup->origin.destination = *connection_local(setup->connection);
}

static void go_to_target(struct connection *connection, const struct dial_progress *progress)
{
    const struct target *target = connection_target(connection);
    struct worker *worker = connection->worker;
    if (target->upstream) {
        struct dial_params params = {
            .progress = progress,
            .mailbox = &worker->mailbox,
            .client_fd = relay_fd(&connection->relay, SIDE_CLIENT),
            .upstream = target->upstream,
            .origin = &connection->setup->origin,
            .complete_origin = find_destination,
            .socket_buffer = connection->settings->relay.socket_buffer,
            .passes_alpn = relay_tls(&connection->relay, SIDE_CLIENT) != NULL,
        };
        dial_start(&connection->setup->dial, &params, on_dialled);
    } else if (!target->file) {
        connection_close(connection, CLOSE_NO_ROUTE);
    } else if (relay_attach_file(&worker->relay, &connection->relay, target->file) == 0) {
        start_relay(connection);
    } else {
        connection_close(connection, CLOSE_NO_RESOURCES);
    }
}

void connection_resume_connect(struct connection *connection, nanoseconds routed_at,
                               const struct dial_progress *progress)
{
    struct setup *setup = connection->setup;
    setup->routed_at = routed_at;
    setup->origin.is_local = false;
    setup->origin.source = connection->client;
    go_to_target(connection, progress);
}

void connection_connect(struct connection *connection)
{
    connection_resume_connect(connection, clock_now(), NULL);
}

void connection_register(struct connection *connection, struct listener_settings *settings)
{
    connection->settings = listener_settings_hold(settings);
    list_append(&connection->worker->connections, &connection->node);
    connection->worker->accepting.connections++;
    relay_init(&connection->relay, &settings->relay,
               &counts_of(connection->worker, settings)->relay);
    if (connection->setup)
        connection->setup->connection = connection;
}

void connection_open(struct worker *worker, struct listener_settings *settings, int fd,
                     const struct endpoint *client, const struct endpoint *local)
{
    struct listener_counts *counts = counts_of(worker, settings);
    counter_add(&counts->accepted, 1);
    struct connection *connection = malloc(sizeof(*connection));
    struct setup *setup = calloc(1, sizeof(*setup));
    if (!connection || !setup) {
        free(connection);
        free(setup);
        close(fd);
        counter_add(&counts->closed[CLOSE_NO_RESOURCES], 1);
        acceptors_release_slot(worker);
        return;
    }
    *connection = (struct connection){
        .worker = worker,
        .setup = setup,
        .id = ++worker->proxy->last_connection_id,
        .accepted_at = clock_now(),
        .client = *client,
        .local = local ? *local : (struct endpoint){.family = AF_UNSPEC},
    };
    connection_register(connection, settings);
    relay_attach(&connection->relay, SIDE_CLIENT, fd, stream_transport(client->family));
    preread_start(connection);
}

static void log_close(struct connection *connection, enum close_reason reason)
{
    const struct relay *relay = &connection->relay;
    log_debug("connection %" PRIu64 " closed: %s listener=%s client=%s server=%s "
              "client_bytes=%" PRIu64 " server_bytes=%" PRIu64,
              connection->id, close_reason_word(reason),
              listener_settings_name(connection->settings), endpoint_text(&connection->client).text,
              connection->server ? connection->server->address_text : "-",
              relay_delivered(relay, SIDE_CLIENT), relay_delivered(relay, SIDE_SERVER));
    access_log_write(&connection->worker->proxy->access_log, connection, reason);
}

void connection_close(struct connection *connection, enum close_reason reason)
{
    struct worker *worker = connection->worker;
    struct relay *relay = &connection->relay;
    struct remote_connection *remote = remote_connection_of(connection);
    if (remote && remote->pass_on_close) {
        remote->pass_on_close(remote, reason);
        return;
    }
    relay_catch_up(relay);
    (worker->proxy->report_close ? worker->proxy->report_close : log_close)(connection, reason);
    counter_add(&counts_of(worker, connection->settings)->closed[reason], 1);
    if (connection->is_relaying)
        free(connection->server_name);
    else
        free_setup(connection->setup);
    admission_leave(connection);
    if (reason == CLOSE_DONE && relay->has_shut_server_first && relay_is_tcp(relay, SIDE_SERVER) &&
        connection->server)
        source_ports_note_close(&connection->server->source_ports, &connection->server->address,
                                relay_fd(relay, SIDE_SERVER));
    relay_close(&worker->relay, relay, reason);
    upstream_release(connection->server);
    listener_settings_drop(connection->settings);
    if (worker->scan_next == &connection->node)
        worker->scan_next = connection->node.next;
    list_remove(&connection->node);
    worker->accepting.connections--;
    free(connection);
    acceptors_release_slot(worker);
}

void connection_on_relay_end(struct relay *relay, enum close_reason reason)
{
    struct connection *connection = CONTAINER_OF(relay, struct connection, relay);
    const struct tls_session *tls = reason == CLOSE_DONE ? NULL : relay_tls(relay, SIDE_SERVER);
    if (tls && tls_refusal(tls))
        health_note_refused_certificate(connection->server);
    connection_close(connection, reason);
}
