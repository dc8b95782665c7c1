// A dial makes attempts until one succeeds or the retries are used up. Each attempt has these
// steps:
// 1. Request a server. If none is free, wait in the upstream's queue (DIAL_QUEUED).
// 2. Wait briefly if this server was already tried, or if no local port is free (DIAL_PAUSED).
// 3. Connect (DIAL_CONNECTING).
// 4. Send the PROXY header and negotiate TLS, if configured (DIAL_HANDSHAKING).
//
// No client data has been sent at any of these steps, so a retry is always safe.
//
// A local shortage does not count against the server's health. If this machine has no route to a
// server, the dial tries another without using up a retry.
#include "spliced/upstream/connect/dial.h"

#include <errno.h>
#include <netinet/tcp.h>

#include "dial_socket.h"
#include "spliced/base/loop.h"
#include "spliced/base/socket.h"
#include "spliced/base/timeout.h"
#include "spliced/upstream/health/health.h"

// Gives a restarting server a moment before it is tried again.
#define SAME_SERVER_PAUSE (100 * MILLISECOND)
#define FULL_BACKLOG_PAUSE (10 * MILLISECOND)
#define NO_PORT_PAUSE (25 * MILLISECOND)
// The time after which TCP would retransmit its SYN.
#define REUSED_PORT_TIMEOUT SECOND
// The client's socket is not watched during a dial, so a reset must be polled for.
#define CLIENT_POLL_PERIOD (250 * MILLISECOND)
// Other servers may be waiting for the same request.
#define SOLE_REQUEST_TIMEOUT (2 * SECOND)

static void request_server(struct dial *dial, nanoseconds latest);
static void connect_server(struct dial *dial);

static struct ev_loop *loop_of(const struct dial *dial)
{
    return dial->request.mailbox->loop;
}

static void start_timeout(struct dial *dial, nanoseconds timeout)
{
    dial->started_at = clock_now();
    dial->deadline = MIN(dial->started_at + timeout, DURATION_OFF);
}

// For a wait that began before an upgrade.
static void shorten_timeout(struct dial *dial, nanoseconds deadline)
{
    if (deadline >= dial->deadline)
        return;
    dial->started_at = MAX(dial->started_at - (dial->deadline - deadline), 0);
    dial->deadline = deadline;
}

// A firewall may drop packets from a port that it has just seen closed. So a reused port gets an
// earlier deadline, after which the attempt continues from a fresh port, as if one SYN were lost.
static nanoseconds current_deadline(const struct dial *dial)
{
    if (dial->state != DIAL_CONNECTING || dial->port != DIAL_PORT_REUSED)
        return dial->deadline;
    return dial->started_at + MIN(REUSED_PORT_TIMEOUT, (dial->deadline - dial->started_at) / 2);
}

static void set_timer(struct dial *dial, nanoseconds left)
{
    timeout_restart(loop_of(dial), &dial->timer,
                    dial->client_fd >= 0 ? MIN(left, CLIENT_POLL_PERIOD) : left);
}

static void wait_for(struct dial *dial, enum dial_state state, int events)
{
    dial->state = state;
    io_watch(loop_of(dial), &dial->io, events);
    set_timer(dial, current_deadline(dial) - clock_now());
}

static void connect_after(struct dial *dial, nanoseconds pause)
{
    dial->state = DIAL_PAUSED;
    timeout_restart(loop_of(dial), &dial->timer, pause);
}

static void close_socket(struct dial *dial)
{
    ev_io_stop(loop_of(dial), &dial->io);
    ev_timer_stop(loop_of(dial), &dial->timer);
    server_handshake_free(&dial->handshake);
    close_fd(&dial->fd);
    dial->state = DIAL_PAUSED;
}

// Returns whether the client has left. If so, `on_done` has run and the dial may be freed.
static bool end_if_client_left(struct dial *dial)
{
    dial->client_error = dial->client_fd >= 0 ? socket_take_error(dial->client_fd) : 0;
    if (!dial->client_error)
        return false;
    if (dial->state == DIAL_QUEUED)
        upstream_cancel_request(dial->upstream, &dial->request, false);
    close_socket(dial);
    dial->on_done(dial, DIAL_CLIENT_LEFT);
    return true;
}

static void request_another_server(struct dial *dial)
{
    close_socket(dial);
    upstream_release(dial->request.server);
    dial->request.server = NULL;
    request_server(dial, DURATION_OFF);
}

static void try_again(struct dial *dial)
{
    struct server **tried = &dial->request.key.tried[(dial->attempts - 1) % MAX_TRIED_SERVERS];
    server_drop(*tried);
    *tried = server_hold(dial->request.server);
    request_another_server(dial);
}

static void log_failure(struct dial *dial, const char *reason)
{
    struct server *server = dial->request.server;
    log_limited(&server->failure_log, LOG_LEVEL_WARN, "upstream %s: cannot connect to %s: %s",
                dial->upstream->entry.key,
                server_address_text_for(server, dial_port_for_shift(dial)).text, reason);
}

// Ends a failed attempt without counting it against the server's health.
static void end_attempt(struct dial *dial, int error, const char *reason)
{
    close_socket(dial);
    log_failure(dial, reason);
    if (error_is_our_shortage(error))
        dial->on_done(dial, DIAL_NO_RESOURCES);
    else if (dial->attempts > dial->request.rules.retries)
        dial->on_done(dial, error == -ETIMEDOUT ? DIAL_TIMED_OUT : DIAL_FAILED);
    else
        try_again(dial);
}

static void fail_attempt(struct dial *dial, int error, const char *reason)
{
    // A server without TLS can still serve the clients that do not ask for it.
    bool is_blameless = error_is_our_shortage(error) || dial->sole_request.length ||
                        (error == -EPROTONOSUPPORT && dial->passes_ssl_request);
    if (!is_blameless && !was_long_paused_since(loop_of(dial), dial->started_at))
        health_note_failure(dial->request.server, error);
    end_attempt(dial, error, reason);
}

static void on_attempt_failed(struct dial *dial, int error)
{
    fail_attempt(dial, error, error_text(error));
}

// This uses up no retry, unless only servers without a route are left.
static void on_no_route(struct dial *dial, int error)
{
    struct server_request *request = &dial->request;
    bool was_known = atomic_exchange(&request->server->has_no_route, true);
    if (!request->rules.has_alternatives || (was_known && request->key.avoids_no_route)) {
        on_attempt_failed(dial, error);
        return;
    }
    log_failure(dial, error_text(error));
    health_note_failure(request->server, error);
    request->key.avoids_no_route = true;
    dial->attempts--;
    request_another_server(dial);
}

static void on_handshake_done(struct dial *dial)
{
    if (dial->sole_request.length) {
        dial->on_done(dial, DIAL_CONNECTED);
        return;
    }
    // The server was evicted during the dial, so this connection must not use it either.
    if (dial->request.server->evictions != dial->request.server_evictions) {
        try_again(dial);
        return;
    }
    health_note_success(dial->request.server);
    dial->on_done(dial, DIAL_CONNECTED);
}

static void continue_handshake(struct dial *dial)
{
    int result = server_handshake_step(&dial->handshake, dial->fd);
    // A server that closed before reading our header may have sent an error for the client.
    if (socket_error_follows_connect(result) && !dial->handshake.tls && !dial->passes_ssl_request &&
        socket_unread(dial->fd) > 0) {
        dial->early_error = result;
        result = 0;
    }
    if (result > 0)
        wait_for(dial, DIAL_HANDSHAKING, result);
    else if (result == 0)
        on_handshake_done(dial);
    else
        fail_attempt(dial, result, dial->handshake.failure.message);
}

static void on_connected(struct dial *dial)
{
    const struct server_request *request = &dial->request;
    if (dial->port != DIAL_PORT_FRESH)
        source_ports_note_reuse(&request->server->source_ports, dial->port == DIAL_PORT_REUSED);
    if (request->server->has_no_route)
        request->server->has_no_route = false;
    dial->handshake.sends_ssl_request =
        request->tls ? request->rules.starttls == STARTTLS_POSTGRES : dial->passes_ssl_request;
    dial->handshake.sole_request = dial->sole_request;
    if (!request->tls && request->rules.send_proxy == PROXY_OFF && !dial->passes_ssl_request &&
        !dial->sole_request.length) {
        on_handshake_done(dial);
        return;
    }
    struct tls_peer peer = {request->server->tls_name, request->server->address_text,
                            dial->passes_alpn ? dial->origin->alpn : (struct bytes){0}};
    dial->state = DIAL_HANDSHAKING;
    if (request->rules.send_proxy != PROXY_OFF && dial->complete_origin)
        dial->complete_origin(dial);
    struct proxy_header header = *dial->origin;
    header.chosen_tlvs = request->rules.proxy_tlvs;
    if (server_handshake_prepare(&dial->handshake, dial->fd, request->rules.send_proxy, &header,
                                 request->tls, &peer) < 0)
        on_attempt_failed(dial, -ENOMEM);
    else
        continue_handshake(dial);
}

static void replace_reused_port(struct dial *dial)
{
    close_socket(dial);
    dial->port = DIAL_PORT_REPLACED;
    connect_server(dial);
}

static void on_socket(UNUSED struct ev_loop *loop, ev_io *io, int events)
{
    struct dial *dial = CONTAINER_OF(io, struct dial, io);
    if (events & EV_ERROR) {
        on_attempt_failed(dial, -ENOMEM);
        return;
    }
    if (dial->state == DIAL_HANDSHAKING) {
        continue_handshake(dial);
        return;
    }
    // An error also makes a socket readable, so a socket that is only writable has no error.
    int error = events == EV_WRITE ? 0 : socket_connect_result(dial->fd);
    bool has_accepted = error == 0 || socket_error_follows_connect(error);
    // If the server accepted and then reset without sending anything, try another server.
    bool is_worth_retry = error != 0 && dial->attempts <= dial->request.rules.retries &&
                          socket_unread(dial->fd) == 0 && dial->request.rules.has_alternatives;
    dial->early_error = error;
    if (has_accepted && !is_worth_retry)
        on_connected(dial);
    else if (!has_accepted && dial->port == DIAL_PORT_REUSED)
        replace_reused_port(dial);
    else
        on_attempt_failed(dial, error);
}

static bool is_out_of_time(const struct dial *dial)
{
    return timeout_left(loop_of(dial), dial->started_at, dial->deadline) == 0;
}

static void wait_for_port(struct dial *dial)
{
    close_socket(dial);
    log_failure(dial, "no local port is free, so new clients wait; widen "
                      "net.ipv4.ip_local_port_range, or give the upstream more source addresses");
    dial->has_waited_for_port = true;
    if (is_out_of_time(dial))
        dial->on_done(dial, DIAL_NO_RESOURCES);
    else
        connect_after(dial, NO_PORT_PAUSE);
}

// The errors that connect returns at once if there is no route, or if IPv6 is turned off.
static bool is_routing_error(int error)
{
    return error == -ENETUNREACH || error == -EHOSTUNREACH || error == -EAFNOSUPPORT ||
           error == -EACCES || error == -EINVAL;
}

static void connect_server(struct dial *dial)
{
    int family = dial->request.server->address.any.sa_family;
    // This must not count against the server. Otherwise clients of one IP version could take it
    // down for clients of the other.
    if (dial_uses_client_address(dial) && dial->origin->source.family != family) {
        end_attempt(dial, -EAFNOSUPPORT, "source client needs a server of the client's IP version");
        return;
    }
    struct port_shift shift = dial->request.server->shift;
    if (shift.is_set && !port_shifted(dial_port_for_shift(dial), shift)) {
        log_failure(dial, "the port that the client dialled is not one of its listener's");
        dial->on_done(dial, DIAL_FAILED);
        return;
    }
    dial->early_error = 0;
    int error = dial_start_connect(dial);
    // Time spent waiting for a port does not count towards the connect timeout.
    if (error != -EADDRINUSE && dial->has_waited_for_port) {
        dial->has_waited_for_port = false;
        start_timeout(dial, dial->request.rules.connect_timeout);
    }
    if (error == 0 || (error == -EINPROGRESS && dial_has_connected_at_once(dial))) {
        on_connected(dial);
    } else if (error == -EINPROGRESS) {
        wait_for(dial, DIAL_CONNECTING, EV_READ | EV_WRITE);
    } else if (error == -EADDRINUSE) {
        wait_for_port(dial);
    } else if (error == -EADDRNOTAVAIL) {
        end_attempt(dial, error, "no interface of this machine has the source address");
    } else if (dial_transport(dial) == TRANSPORT_TCP && is_routing_error(error)) {
        on_no_route(dial, error);
    } else if (dial_transport(dial) == TRANSPORT_UNIX && error == -EAGAIN &&
               !is_out_of_time(dial)) {
        // A unix server's backlog is full, and no event signals when it has room.
        close_socket(dial);
        connect_after(dial, FULL_BACKLOG_PAUSE);
    } else {
        on_attempt_failed(dial, error == -EAGAIN ? -ETIMEDOUT : error);
    }
}

static void begin_attempt(struct dial *dial, enum dial_outcome without_server)
{
    bool has_queued = dial->state == DIAL_QUEUED;
    if (has_queued)
        dial->queued_for += clock_now() - dial->started_at;
    dial->state = DIAL_PAUSED;
    if (has_queued && end_if_client_left(dial))
        return;
    if (!dial->request.server) {
        dial->on_done(dial, without_server);
        return;
    }
    dial->attempts++;
    dial->port = DIAL_PORT_FRESH;
    nanoseconds pause = server_request_was_tried(&dial->request) ? SAME_SERVER_PAUSE : 0;
    start_timeout(dial, dial->request.rules.connect_timeout + pause);
    // Go through the loop to bound the recursion: any number of servers may lack a route.
    if (pause || dial->request.key.avoids_no_route)
        connect_after(dial, pause);
    else
        connect_server(dial);
}

static void on_request_answered(struct message *message)
{
    begin_attempt(CONTAINER_OF(message, struct dial, request.answered), DIAL_NO_SERVER);
}

static void request_server(struct dial *dial, nanoseconds latest)
{
    if (upstream_request_server(dial->upstream, &dial->request) == 0) {
        begin_attempt(dial, DIAL_NO_SERVER);
        return;
    }
    dial->state = DIAL_QUEUED;
    start_timeout(dial, dial->request.queue_timeout);
    shorten_timeout(dial, latest);
    set_timer(dial, dial->deadline - clock_now());
}

static void on_timeout(struct dial *dial)
{
    if (dial->state == DIAL_QUEUED) {
        upstream_cancel_request(dial->upstream, &dial->request, true);
        begin_attempt(dial, DIAL_QUEUE_TIMED_OUT);
    } else if (dial->state == DIAL_HANDSHAKING) {
        fail_attempt(dial, -ETIMEDOUT, "the handshake timed out");
    } else if (dial->port == DIAL_PORT_REUSED) {
        replace_reused_port(dial);
    } else {
        on_attempt_failed(dial, -ETIMEDOUT);
    }
}

static void on_timer(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct dial *dial = CONTAINER_OF(timer, struct dial, timer);
    if (end_if_client_left(dial))
        return;
    if (dial->state == DIAL_PAUSED) {
        connect_server(dial);
        return;
    }
    nanoseconds left = timeout_left(loop, dial->started_at, current_deadline(dial));
    if (left > 0)
        set_timer(dial, left);
    else
        on_timeout(dial);
}

void dial_grant(struct dial *dial, const char *key)
{
    struct registry_entry *entry = key ? registry_find(&dial->upstream->servers, key) : NULL;
    if (key && !entry) {
        upstream_begin_change(dial->upstream);
        upstream_end_change(dial->upstream);
        return;
    }
    upstream_cancel_request(dial->upstream, &dial->request, false);
    ev_timer_stop(loop_of(dial), &dial->timer);
    if (entry && !dial->request.server)
        upstream_restore_request(CONTAINER_OF(entry, struct server, entry), &dial->request);
    begin_attempt(dial, DIAL_NO_SERVER);
}

struct dial_progress dial_progress(const struct dial *dial)
{
    if (dial->fd >= 0)
        return (struct dial_progress){.server = dial->request.server,
                                      .fd = dial->fd,
                                      .attempts = dial->attempts,
                                      .deadline = dial->deadline};
    // An attempt that has no socket yet begins again.
    bool is_queued = dial->state == DIAL_QUEUED;
    return (struct dial_progress){.fd = -1,
                                  .attempts = dial->attempts - !is_queued,
                                  .deadline = is_queued ? dial->deadline : 0};
}

static void start_from(struct dial *dial, const struct dial_progress *progress)
{
    dial->attempts = progress->attempts;
    if (!progress->server) {
        request_server(dial, progress->deadline ? progress->deadline : DURATION_OFF);
        return;
    }
    upstream_restore_request(progress->server, &dial->request);
    dial->fd = progress->fd;
    if (progress->is_ack_held)
        socket_set(dial->fd, IPPROTO_TCP, TCP_QUICKACK, 1);
    start_timeout(dial, dial->request.rules.connect_timeout);
    shorten_timeout(dial, progress->deadline);
    ev_io_set(&dial->io, dial->fd, 0);
    wait_for(dial, DIAL_CONNECTING, EV_READ | EV_WRITE);
}

static void start_only_attempt(struct dial *dial, struct server *server)
{
    struct dial_rules *rules = &dial->request.rules;
    upstream_restore_request(server, &dial->request);
    rules->retries = 0;
    rules->has_alternatives = false;
    rules->connect_timeout = MIN(rules->connect_timeout, SOLE_REQUEST_TIMEOUT);
    begin_attempt(dial, DIAL_NO_SERVER);
}

void dial_start(struct dial *dial, const struct dial_params *params,
                void (*on_done)(struct dial *, enum dial_outcome))
{
    const struct proxy_header *origin = params->origin;
    *dial = (struct dial){
        .request = {.mailbox = params->mailbox,
                    .never_waits = params->never_waits,
                    .answered.deliver = on_request_answered,
                    .key = balance_key_of(&origin->source, origin->authority)},
        .origin = origin,
        .complete_origin = params->complete_origin,
        .dialled_port = params->dialled_port,
        .socket_buffer = params->socket_buffer,
        .passes_alpn = params->passes_alpn,
        .passes_ssl_request = params->passes_ssl_request,
        .sole_request = params->sole_request,
        .upstream = params->upstream,
        .client_fd = params->client_fd,
        .fd = -1,
        .on_done = on_done,
    };
    ev_init(&dial->io, on_socket);
    ev_init(&dial->timer, on_timer);
    if (params->only_server)
        start_only_attempt(dial, params->only_server);
    else
        start_from(dial, params->progress ? params->progress : &(struct dial_progress){.fd = -1});
}

void dial_move_to_loop(struct dial *dial, struct ev_loop *from, struct ev_loop *to)
{
    io_move(from, to, &dial->io);
    timeout_move(from, to, &dial->timer);
}

void dial_free(struct dial *dial)
{
    if (!dial->upstream)
        return;
    if (dial->state == DIAL_QUEUED)
        upstream_cancel_request(dial->upstream, &dial->request, false);
    close_socket(dial);
    server_request_free(&dial->request);
    dial->upstream = NULL;
}
