// The life of a stream connection, from accept to close. The functions follow in that order.
// proxy/listen/acceptor.c accepts the client, and calls stream_open.
//
//   ACCEPTED          stream_open. A listener that needs nothing from the client admits it at once.
//   READING_HEADER    With `accept-proxy`, the PROXY header gives the client's real address. Only
//                     then can it be admitted: checked against the listener's rules and limits.
//   READING_HELLO     Routes by name, protocol or content need the client's first bytes. With
//                     `tls`, this state is only for choosing whether the client passes through.
//   TLS_HANDSHAKE     With `tls`, the handshake gives the name and protocol to route by. Routes by
//                     content then need the first decrypted bytes.
//                     With `starttls`, these two states also cover the steps of starttls.c, and
//                     the whole of a cancel request.
//   CONNECTING        The route has a target. A dial queues for a server, connects and retries. If
//                     it fails, the fallback is tried.
//   OPEN              The relay moves the bytes, and mirrors and shadows observe them. This file
//                     hears no more until a stream ends or a side fails.
//   HALF_CLOSED       One stream has ended, and the other goes on.
//   ABORTING          One side has failed. The other gets what that side had sent, then a reset.
//
// In every state, stream_close is the only way out. It frees the connection, so a function that may
// reach it is the last thing that its caller does.
#include <errno.h>

#include "proxy/connection/stream_internal.h"
#include "proxy/limits/admission.h"
#include "proxy/limits/slots.h"
#include "spliced/base/loop.h"
#include "spliced/base/socket.h"
#include "spliced/proxy/connection/keepalive.h"
#include "spliced/proxy/observe/mirror_observer.h"
#include "spliced/proxy/proxy.h"
#include "spliced/proxy/shadow/shadow.h"
#include "spliced/relay/stream/timing.h"
#include "spliced/upstream/health/health.h"

static void admit(struct stream *stream);
static void route(struct stream *stream);
static void begin_cancel(struct stream *stream);
static void connect_to_target(struct stream *stream, const struct dial_progress *progress);
static void on_dialled(struct dial *dial, enum dial_outcome outcome);
static void start_relay(struct stream *stream);

static int client_fd(const struct stream *stream)
{
    return relay_fd(&stream->relay, SIDE_CLIENT);
}

// Accepting

struct stream *stream_new(struct connection common, struct listener_settings *settings)
{
    struct stream *stream = malloc(sizeof(*stream));
    bool has_setup = !connection_is_relaying(&common);
    struct setup *setup = has_setup ? calloc(1, sizeof(*setup)) : NULL;
    if (!stream || (has_setup && !setup)) {
        free(stream);
        free(setup);
        return NULL;
    }
    stream->connection = common;
    stream->connection.ops = &stream_ops;
    stream->setup = setup;
    if (setup)
        setup->stream = stream;
    connection_register(&stream->connection, settings);
    relay_init(&stream->relay, &settings->relay, &connection_counts(&stream->connection)->relay);
    return stream;
}

void stream_open(struct worker *worker, struct listener_settings *settings, int fd,
                 const struct endpoint *client, const struct endpoint *local)
{
    struct listener_counts *counts = &settings->listener->counts[worker->index];
    counter_add(&counts->accepted, 1);
    struct connection common = {
        .worker = worker,
        .id = ++worker->proxy->last_connection_id,
        .accepted_at = clock_now(),
        .state = CONNECTION_ACCEPTED,
        .client = *client,
        .local = local ? *local : (struct endpoint){.family = AF_UNSPEC},
    };
    struct stream *stream = stream_new(common, settings);
    if (!stream) {
        close(fd);
        counter_add(&counts->closed[CLOSE_NO_RESOURCES], 1);
        slot_release(worker->proxy);
        return;
    }
    relay_attach(&stream->relay, SIDE_CLIENT, fd, stream_transport(client->family));
    if (preread_is_needed(settings->conf)) {
        if (!stream_add_preread(stream)) {
            stream_close(&stream->connection, CLOSE_NO_RESOURCES);
            return;
        }
        preread_start(stream->setup->preread);
    }
    if (preread_expects_header(settings->conf, client))
        stream_wait_for_client(stream, CONNECTION_READING_HEADER);
    else
        admit(stream);
}

// Reading from the client: the PROXY header, then a TLS handshake or a hello

void stream_wait_for_client(struct stream *stream, enum connection_state state)
{
    struct preread *preread = stream->setup->preread;
    connection_set_state(&stream->connection, state);
    pending_handshake_add(&preread->pending);
    io_watch(stream->connection.worker->loop, &preread->io, EV_READ);
}

static void on_header(struct stream *stream)
{
    const struct proxy_header *header = &stream->setup->origin;
    if (header->source.family != AF_UNSPEC) {
        stream->connection.client = header->source;
        stream->connection.local = header->destination;
        // Decided now, since a reload or an upgrade may take the conf away before the dial.
        stream->connection.has_unbound_port = !listen_binds_port(
            stream->setup->preread->conf, header->destination.port, TRANSPORT_TCP);
    }
    admit(stream);
}

static void continue_starttls(struct stream *stream)
{
    struct preread *preread = stream->setup->preread;
    if (!starttls_step(preread, &stream->relay)) {
        if (preread->failure != CLOSE_NONE)
            stream_close(&stream->connection, preread->failure);
        return;
    }
    if (relay_tls(&stream->relay, SIDE_CLIENT))
        connection_count_tls(&stream->connection, SIDE_CLIENT,
                             stream_view_tls(stream, SIDE_CLIENT));
    if (preread->starttls.stage == STARTTLS_CANCELLING)
        begin_cancel(stream);
    else
        route(stream);
}

static void on_hello(struct stream *stream)
{
    struct preread *preread = stream->setup->preread;
    if (!preread->tls || preread_passes_through(preread))
        route(stream);
    else if (preread_begin_tls(preread, &stream->relay) < 0)
        stream_close(&stream->connection, CLOSE_NO_RESOURCES);
    else if (stream->connection.state == CONNECTION_READING_HELLO)
        connection_set_state(&stream->connection, CONNECTION_TLS_HANDSHAKE);
    else
        stream_wait_for_client(stream, CONNECTION_TLS_HANDSHAKE);
}

// Returns whether the client can be routed.
static bool continue_tls(struct stream *stream)
{
    struct preread *preread = stream->setup->preread;
    struct tls_session *tls = relay_tls(&stream->relay, SIDE_CLIENT);
    if (preread->stage == PREREAD_AFTER_TLS)
        return preread_decrypted(preread, tls);
    if (!preread_tls_handshake(preread, tls))
        return false;
    connection_count_tls(&stream->connection, SIDE_CLIENT, stream_view_tls(stream, SIDE_CLIENT));
    return !preread_needs_more(preread, tls);
}

static void on_client_ready(UNUSED struct ev_loop *loop, ev_io *io, int events)
{
    struct preread *preread = CONTAINER_OF(io, struct preread, io);
    struct connection *connection = preread->connection;
    struct stream *stream = stream_of(connection);
    if (events & EV_ERROR) {
        stream_close(connection, CLOSE_NO_RESOURCES);
        return;
    }
    if (preread->starttls.stage) {
        continue_starttls(stream);
        return;
    }
    switch (connection->state) {
    case CONNECTION_READING_HEADER:
        if (preread_header(preread, &stream->setup->origin)) {
            on_header(stream);
            return;
        }
        break;
    case CONNECTION_TLS_HANDSHAKE:
        if (continue_tls(stream)) {
            route(stream);
            return;
        }
        break;
    default:
        if (preread_hello(preread)) {
            on_hello(stream);
            return;
        }
    }
    if (preread->failure != CLOSE_NONE)
        stream_close(connection, preread->failure);
}

static void on_handshake_timeout(struct timeout *timeout)
{
    struct preread *preread = CONTAINER_OF(timeout, struct preread, timeout);
    struct connection *connection = preread->connection;
    struct tls_session *tls = relay_tls(&stream_of(connection)->relay, SIDE_CLIENT);
    // The time for which the handshake waited behind others is not the client's.
    nanoseconds our_delay = tls ? tls_take_delay(tls) : 0;
    if (our_delay > 0)
        timeout_start(connection->worker->loop, timeout, clock_now(), our_delay);
    else if (connection->state != CONNECTION_READING_HEADER &&
             preread_may_route_silence(preread, tls))
        route(stream_of(connection));
    else
        stream_close(connection, CLOSE_HANDSHAKE_TIMEOUT);
}

struct preread *stream_add_preread(struct stream *stream)
{
    stream->setup->preread =
        preread_new(&stream->connection, client_fd(stream), on_client_ready, on_handshake_timeout);
    return stream->setup->preread;
}

// Admission and routing

// The client's real address is known by now.
static void admit(struct stream *stream)
{
    struct connection *connection = &stream->connection;
    struct preread *preread = stream->setup->preread;
    const struct listen_conf *conf = preread ? preread->conf : connection->settings->conf;
    // After spliced has paused, the backlog is accepted in one burst. `connection-rate` must not
    // hold that against a client, so it is told how long the client has waited.
    nanoseconds waited = conf->connection_rate && relay_is_tcp(&stream->relay, SIDE_CLIENT)
                             ? socket_time_since_send(client_fd(stream))
                             : 0;
    enum close_reason refusal = admission_enter(connection, conf, waited);
    if (refusal != CLOSE_NONE) {
        stream_close(connection, refusal);
    } else if (!preread) {
        stream_connect(stream, clock_now(), NULL);
    } else if (conf->starttls) {
        preread->starttls.stage = STARTTLS_NEGOTIATING;
        stream_wait_for_client(stream,
                               preread->tls ? CONNECTION_TLS_HANDSHAKE : CONNECTION_READING_HELLO);
    } else if (preread->stage != PREREAD_HANDSHAKE && preread_needs_more(preread, NULL)) {
        stream_wait_for_client(stream, CONNECTION_READING_HELLO);
    } else {
        on_hello(stream);
    }
}

static void route(struct stream *stream)
{
    struct setup *setup = stream->setup;
    const struct tls_session *tls = relay_tls(&stream->relay, SIDE_CLIENT);
    preread_describe_client(setup->preread, tls, &setup->origin);
    if (!pending_handshake_remove(&setup->preread->pending)) {
        stream_close(&stream->connection, CLOSE_CROWDED_OUT);
        return;
    }
    stream->connection.target = preread_choose_target(setup->preread, tls) & CONNECTION_TARGET_MASK;
    setup->is_passthrough = setup->preread->stage == PREREAD_BEFORE_TLS;
    preread_stop(setup->preread);
    stream_connect(stream, clock_now(), NULL);
}

// Connecting

void stream_connect(struct stream *stream, nanoseconds routed_at,
                    const struct dial_progress *progress)
{
    struct setup *setup = stream->setup;
    connection_set_state(&stream->connection, CONNECTION_CONNECTING);
    setup->routed_at = routed_at;
    setup->origin.is_local = false;
    setup->origin.source = stream->connection.client;
    connect_to_target(stream, progress);
}

// Finds the address that the client connected to. That costs a system call on a wildcard address,
// so the dial asks only when it sends a PROXY header.
static void find_destination(struct dial *dial)
{
    struct setup *setup = CONTAINER_OF(dial, struct setup, dial);
    setup->origin.destination = *connection_local(&setup->stream->connection);
}

static uint16_t dialled_port(struct dial *dial)
{
    return connection_dialled_port(&CONTAINER_OF(dial, struct setup, dial)->stream->connection);
}

static struct dial_params dial_params_for(struct stream *stream, struct upstream *upstream)
{
    return (struct dial_params){
        .mailbox = &stream->connection.worker->mailbox,
        .client_fd = client_fd(stream),
        .upstream = upstream,
        .origin = &stream->setup->origin,
        .complete_origin = find_destination,
        .dialled_port = dialled_port,
        .socket_buffer = stream->connection.settings->relay.socket_buffer,
        .passes_alpn = relay_tls(&stream->relay, SIDE_CLIENT) != NULL,
        .passes_ssl_request = starttls_must_ask_server(stream->setup->preread),
    };
}

static void connect_to_target(struct stream *stream, const struct dial_progress *progress)
{
    struct connection *connection = &stream->connection;
    const struct target *target = connection_target(connection);
    if (target->upstream) {
        struct dial_params params = dial_params_for(stream, target->upstream);
        params.progress = progress;
        dial_start(&stream->setup->dial, &params, on_dialled);
    } else if (!target->file) {
        stream_close(connection, CLOSE_NO_ROUTE);
    } else if (relay_attach_file(&connection->worker->relay, &stream->relay, target->file) == 0) {
        start_relay(stream);
    } else {
        stream_close(connection, CLOSE_NO_RESOURCES);
    }
}

static void take_server_socket(struct stream *stream, struct dial *dial)
{
    struct connection *connection = &stream->connection;
    struct relay *relay = &stream->relay;
    nanoseconds now = clock_now();
    nanoseconds time = now - stream->setup->routed_at;
    connection->has_connected = true;
    connection->connect_microseconds = (uint32_t)MIN(time / MICROSECOND, UINT32_MAX);
    listener_count_connect(connection_counts(connection), time);
    histogram_add_shared(&connection->server->connect_times, MAX(now - dial->started_at, 0));
    relay->server_counts = &connection->server->counts[connection->worker->index];
    relay_attach(relay, SIDE_SERVER, take_fd(&dial->fd),
                 stream_transport(connection->server->address.any.sa_family));
    keepalive_arrange(stream, now);
    if (dial->early_error)
        relay_fail(relay, SIDE_SERVER, dial->early_error);
    struct tls_session *tls = dial->handshake.tls;
    dial->handshake.tls = NULL;
    if (tls && relay_attach_tls(relay, SIDE_SERVER, tls) < 0)
        relay_fail(relay, SIDE_SERVER, -ENOMEM);
    else if (tls)
        connection_count_tls(connection, SIDE_SERVER, stream_view_tls(stream, SIDE_SERVER));
}

static bool may_fall_back(const struct connection *connection, enum dial_outcome outcome)
{
    const struct target *fallback = &connection->settings->targets[TARGET_FALLBACK];
    return outcome != DIAL_CONNECTED && outcome != DIAL_NO_RESOURCES &&
           !connection->has_fallen_back && (fallback->upstream || fallback->file);
}

static void on_dialled(struct dial *dial, enum dial_outcome outcome)
{
    static const enum close_reason reasons[] = {
        [DIAL_FAILED] = CLOSE_CONNECT_FAILED,     [DIAL_TIMED_OUT] = CLOSE_CONNECT_TIMEOUT,
        [DIAL_NO_SERVER] = CLOSE_NO_SERVER,       [DIAL_QUEUE_TIMED_OUT] = CLOSE_QUEUE_TIMEOUT,
        [DIAL_NO_RESOURCES] = CLOSE_NO_RESOURCES,
    };
    struct stream *stream = CONTAINER_OF(dial, struct setup, dial)->stream;
    struct connection *connection = &stream->connection;
    relay_note_held(&stream->relay, 0, dial->queued_for);
    dial->queued_for = 0;
    if (outcome == DIAL_CLIENT_LEFT) {
        relay_fail(&stream->relay, SIDE_CLIENT, dial->client_error);
        stream_close(connection, (enum close_reason)stream->relay.abort_reason);
        return;
    }
    // The fallback expects decrypted bytes, and may trust us to have verified the client.
    if (may_fall_back(connection, outcome) && !stream->setup->is_passthrough) {
        dial_free(dial);
        connection->has_fallen_back = true;
        counter_add(&connection_counts(connection)->fallbacks, 1);
        connect_to_target(stream, NULL);
        return;
    }
    connection->server = dial->request.server;
    dial->request.server = NULL;
    if (outcome == DIAL_CONNECTED) {
        take_server_socket(stream, dial);
        start_relay(stream);
    } else {
        stream_close(connection, reasons[outcome]);
    }
}

// A PostgreSQL cancel request, which goes to one server after another and is never relayed

static void on_cancel_sent(struct dial *dial, enum dial_outcome outcome);

// The client takes our close as the sign that its next query is safe from this request.
static void send_cancel(struct stream *stream, struct server *server)
{
    struct setup *setup = stream->setup;
    if (!server) {
        struct tls_session *tls = relay_tls(&stream->relay, SIDE_CLIENT);
        if (tls)
            tls_close_output(tls);
        stream_close(&stream->connection, CLOSE_DONE);
        return;
    }
    struct dial_params params = dial_params_for(stream, server->upstream);
    params.client_fd = -1; // a client need not wait
    params.only_server = server;
    params.sole_request = (struct bytes){setup->preread->input.data, setup->preread->input.length};
    dial_start(&setup->dial, &params, on_cancel_sent);
}

static void on_cancel_sent(struct dial *dial, UNUSED enum dial_outcome outcome)
{
    struct setup *setup = CONTAINER_OF(dial, struct setup, dial);
    dial_free(dial);
    send_cancel(setup->stream, cancel_search_next(setup->cancel));
}

static void on_cancel_searched(struct connection *connection)
{
    struct stream *stream = stream_of(connection);
    struct setup *setup = stream->setup;
    const struct tls_session *tls = relay_tls(&stream->relay, SIDE_CLIENT);
    struct server *server = cancel_search_next(setup->cancel);
    // The session may run through another proxy. If so, its route is the best guess.
    if (!server && (tls || !setup->preread->tls)) {
        route(stream);
        return;
    }
    preread_describe_client(setup->preread, tls, &setup->origin);
    preread_stop(setup->preread);
    setup->origin.is_local = false;
    setup->origin.source = connection->client;
    send_cancel(stream, server);
}

static void begin_cancel(struct stream *stream)
{
    struct setup *setup = stream->setup;
    io_watch(stream->connection.worker->loop, &setup->preread->io, 0);
    setup->cancel = cancel_search_start(&stream->connection, on_cancel_searched);
    if (!setup->cancel)
        stream_close(&stream->connection, CLOSE_NO_RESOURCES);
}

// Relaying

static void free_setup(struct setup *setup)
{
    dial_free(&setup->dial);
    cancel_search_free(setup->cancel);
    preread_free(setup->preread);
    free(setup);
}

static void start_relay(struct stream *stream)
{
    struct connection *connection = &stream->connection;
    struct setup *setup = stream->setup;
    // What was read for routing is the first that the server gets.
    AUTO_TEXT struct text first = {0};
    if (setup->preread) {
        first = setup->preread->input;
        setup->preread->input = (struct text){0};
    }
    const char *name = stream_server_name(stream);
    stream->server_name = name ? strdup(name) : NULL;
    connection_set_state(connection, CONNECTION_OPEN);
    free_setup(setup);
    // Captures and shadows belong to the daemon.
    if (connection->worker->proxy->role == ROLE_DAEMON) {
        mirror_observer_attach_mirrors(connection);
        shadow_attach(connection);
    }
    relay_start(&connection->worker->relay, &stream->relay,
                (struct bytes){first.data, first.length});
}

static void on_relay_ending(struct relay *relay)
{
    struct connection *connection = &CONTAINER_OF(relay, struct stream, relay)->connection;
    enum connection_state state =
        relay_is_aborting(relay) ? CONNECTION_ABORTING : CONNECTION_HALF_CLOSED;
    if (connection->state != state)
        connection_set_state(connection, state);
}

static void on_relay_end(struct relay *relay, enum close_reason reason)
{
    struct connection *connection = &CONTAINER_OF(relay, struct stream, relay)->connection;
    // Under TLS 1.3, a server refuses our certificate only after our handshake is over.
    const struct tls_session *tls = reason == CLOSE_DONE ? NULL : relay_tls(relay, SIDE_SERVER);
    if (tls && tls_refusal(tls))
        health_note_refused_certificate(connection->server);
    stream_close(connection, reason);
}

const struct relay_callbacks stream_relay_callbacks = {on_relay_ending, on_relay_end};

// Closing

void stream_close(struct connection *connection, enum close_reason reason)
{
    struct stream *stream = stream_of(connection);
    struct relay *relay = &stream->relay;
    struct server *server = connection->server;
    relay_catch_up(relay); // so that the log includes what `relay kernel` has moved
    connection_record_close(connection, reason);
    if (connection_is_relaying(connection))
        free(stream->server_name);
    else
        free_setup(stream->setup);
    connection_leave_limits(connection);
    // Our port will be in TIME_WAIT, from where a later dial may reuse it.
    if (reason == CLOSE_DONE && server && relay->has_shut_server_first &&
        relay_is_tcp(relay, SIDE_SERVER))
        source_ports_note_close(&server->source_ports, &server->address,
                                relay_fd(relay, SIDE_SERVER));
    relay_close(&connection->worker->relay, relay, reason);
    connection_unregister(connection);
    free(stream);
}
