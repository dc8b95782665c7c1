// claim a server -> connect -> done, or again with another server. Nothing has been relayed yet,
// so a retry is always safe.
#include "spliced/upstream/dial.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>

#include "spliced/base/socket.h"
#include "spliced/base/timer.h"
#include "spliced/upstream/health.h"

// A server that is restarting gets a moment before it is tried again.
#define SAME_SERVER_PAUSE (100 * MILLISECOND)
#define ASK_DISTANT_EVERY 64
#define FULL_BACKLOG_PAUSE (10 * MILLISECOND)

static void claim_server(struct dial *dial, nanoseconds latest);

static struct ev_loop *loop_of(const struct dial *dial)
{
    return dial->claim.mailbox->loop;
}

static void close_socket(struct dial *dial)
{
    ev_io_stop(loop_of(dial), &dial->io);
    ev_timer_stop(loop_of(dial), &dial->timer);
    greeting_free(&dial->greeting);
    dial->is_greeting = false;
    close_fd(&dial->fd);
}

static void try_again(struct dial *dial)
{
    struct claim *claim = &dial->claim;
    struct server **tried = &claim->wish.tried[(dial->attempts - 1) % REMEMBERED_ATTEMPTS];
    close_socket(dial);
    server_drop(*tried);
    *tried = server_hold(claim->server);
    upstream_release(claim->server);
    claim->server = NULL;
    claim_server(dial, DURATION_OFF);
}

static void fail_attempt(struct dial *dial, int error, const char *reason)
{
    struct server *server = dial->claim.server;
    close_socket(dial);
    log_limited(&server->failure_log, LOG_LEVEL_WARN, "upstream %s: cannot connect to %s: %s",
                dial->upstream->entry.key, server->address_text, reason);
    if (error_is_our_shortage(error)) {
        dial->on_done(dial, DIAL_NO_RESOURCES);
        return;
    }
    // Or else clients of one IP version could take the servers away from those of the other.
    if (error != EAFNOSUPPORT || !dial->claim.rules.is_transparent)
        health_note_connect(&dial->claim, false);
    if (dial->attempts > dial->claim.rules.retries)
        dial->on_done(dial, error == ETIMEDOUT ? DIAL_TIMED_OUT : DIAL_FAILED);
    else
        try_again(dial);
}

static void on_attempt_failed(struct dial *dial, int error)
{
    fail_attempt(dial, error, error_text(error));
}

static void on_greeted(struct dial *dial)
{
    // Its connections were closed while we dialled, and this one must not slip through.
    if (dial->claim.server->evictions != dial->claim.server_evictions) {
        try_again(dial);
        return;
    }
    health_note_connect(&dial->claim, true);
    dial->on_done(dial, DIAL_CONNECTED);
}

static void wait_for(struct dial *dial, int events)
{
    ev_io_stop(loop_of(dial), &dial->io);
    ev_io_modify(&dial->io, events);
    ev_io_start(loop_of(dial), &dial->io);
    timer_restart(loop_of(dial), &dial->timer, dial->deadline - clock_now());
}

static void greet(struct dial *dial)
{
    int result = greeting_step(&dial->greeting, dial->fd);
    // A server that left before it had our header may have said why, and the client must hear it.
    if (socket_error_follows_connect(-result) && !dial->greeting.tls &&
        socket_unread(dial->fd) > 0) {
        dial->early_error = -result;
        result = 0;
    }
    if (result > 0)
        wait_for(dial, result);
    else if (result == 0)
        on_greeted(dial);
    else
        fail_attempt(dial, -result, dial->greeting.failure.message);
}

static bool needs_greeting(const struct claim *claim)
{
    return claim->tls || claim->rules.send_proxy != PROXY_OFF;
}

static void on_connected(struct dial *dial)
{
    const struct claim *claim = &dial->claim;
    if (!needs_greeting(claim)) {
        on_greeted(dial);
        return;
    }
    struct tls_peer peer = {claim->server->tls_name, claim->server->address_text,
                            dial->passes_alpn ? dial->origin->alpn : (struct bytes){0}};
    dial->is_greeting = true;
    if (claim->rules.send_proxy != PROXY_OFF && dial->complete_origin)
        dial->complete_origin(dial);
    if (greeting_prepare(&dial->greeting, dial->fd, claim->rules.send_proxy, dial->origin,
                         claim->tls, &peer) < 0)
        on_attempt_failed(dial, ENOMEM);
    else
        greet(dial);
}

static void on_socket(UNUSED struct ev_loop *loop, ev_io *io, int events)
{
    struct dial *dial = CONTAINER_OF(io, struct dial, io);
    if (events & EV_ERROR) {
        on_attempt_failed(dial, ENOMEM);
        return;
    }
    if (dial->is_greeting) {
        greet(dial);
        return;
    }
    // An error makes a socket readable too, so one that is only writable has none to ask for.
    int error = events == EV_WRITE ? 0 : socket_connect_result(dial->fd);
    bool has_accepted = error == 0 || socket_error_follows_connect(error);
    // A server that reset without a word has not served the client, but another may.
    bool is_worth_retry = error != 0 && dial->attempts <= dial->claim.rules.retries &&
                          socket_unread(dial->fd) == 0 && dial->claim.rules.has_alternatives;
    dial->early_error = error;
    if (has_accepted && !is_worth_retry)
        on_connected(dial);
    else
        on_attempt_failed(dial, error);
}

// Returns 0 or a positive errno.
static int choose_source(struct dial *dial, struct endpoint *source)
{
    const struct endpoint *client = &dial->origin->source;
    int family = dial->claim.server->address.any.sa_family;
    *source = dial->claim.source;
    if (!dial->claim.rules.is_transparent || family == AF_UNIX || client->family == AF_UNIX)
        return 0;
    if (client->family != family)
        return EAFNOSUPPORT;
    *source = *client;
    source->port = 0;
    return -socket_make_transparent(dial->fd, family);
}

// A server on this machine has answered by the time connect returns, and asking costs less than
// waiting for the event. One that has not is seldom asked again.
static bool has_connected_at_once(const struct dial *dial)
{
    struct server *server = dial->claim.server;
    if (server->is_distant && server->connected % ASK_DISTANT_EVERY != 0)
        return false;
    // An error is left in the socket, for the usual way to find.
    struct pollfd probe = {.fd = dial->fd, .events = POLLOUT};
    bool has_connected = poll(&probe, 1, 0) == 1 && probe.revents == POLLOUT;
    if (server->is_distant == has_connected)
        server->is_distant = !has_connected;
    return has_connected;
}

static void connect_server(struct dial *dial)
{
    const struct address *address = &dial->claim.server->address;
    bool is_tcp = address->any.sa_family != AF_UNIX;
    int fd = socket_open(address->any.sa_family);
    if (fd < 0) {
        on_attempt_failed(dial, -fd);
        return;
    }
    dial->fd = fd;
    dial->early_error = 0;
    if (is_tcp)
        socket_prepare_relay(fd);
    if (dial->socket_buffer)
        socket_limit_buffers(fd, dial->socket_buffer);
    ev_io_set(&dial->io, fd, 0);
    struct endpoint source;
    int error = choose_source(dial, &source);
    if (error == EAFNOSUPPORT) {
        fail_attempt(dial, error, "source client needs a server of the client's IP version");
        return;
    }
    if (error == 0)
        error = socket_connect(fd, &source, address);
    if (error == EINPROGRESS && has_connected_at_once(dial))
        error = 0;
    if (error == 0) {
        on_connected(dial);
    } else if (error == EINPROGRESS) {
        wait_for(dial, EV_READ | EV_WRITE);
    } else if (error == EAGAIN && !is_tcp && clock_now() < dial->deadline) {
        // A unix server's backlog is full, and no event tells when it has room.
        close_fd(&dial->fd);
        timer_restart(loop_of(dial), &dial->timer, FULL_BACKLOG_PAUSE);
    } else {
        on_attempt_failed(dial, error == EAGAIN ? ETIMEDOUT : error);
    }
}

static bool was_tried(const struct claim *claim)
{
    for (size_t i = 0; i < REMEMBERED_ATTEMPTS; i++)
        if (claim->wish.tried[i] == claim->server)
            return true;
    return false;
}

static void begin_attempt(struct dial *dial, enum dial_outcome without_server)
{
    dial->is_waiting = false;
    if (!dial->claim.server) {
        dial->on_done(dial, without_server);
        return;
    }
    dial->attempts++;
    dial->deadline = clock_now() + dial->claim.rules.connect_timeout;
    if (was_tried(&dial->claim)) {
        dial->deadline += SAME_SERVER_PAUSE;
        timer_restart(loop_of(dial), &dial->timer, SAME_SERVER_PAUSE);
    } else {
        connect_server(dial);
    }
}

static void on_claim_answered(struct message *message)
{
    begin_attempt(CONTAINER_OF(message, struct dial, claim.answered), DIAL_NO_SERVER);
}

static void claim_server(struct dial *dial, nanoseconds latest)
{
    if (upstream_claim(dial->upstream, &dial->claim)) {
        begin_attempt(dial, DIAL_NO_SERVER);
        return;
    }
    dial->is_waiting = true;
    nanoseconds now = clock_now();
    dial->deadline = MIN(now + dial->claim.queue_timeout, latest);
    timer_restart(loop_of(dial), &dial->timer,
                  dial->deadline < DURATION_OFF ? dial->deadline - now : DURATION_OFF);
}

static void on_timer(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct dial *dial = CONTAINER_OF(timer, struct dial, timer);
    if (dial->is_waiting) {
        upstream_withdraw(dial->upstream, &dial->claim, true);
        begin_attempt(dial, DIAL_QUEUE_TIMED_OUT);
    } else if (dial->fd < 0) {
        connect_server(dial);
    } else {
        fail_attempt(dial, ETIMEDOUT,
                     dial->is_greeting ? "the handshake timed out" : error_text(ETIMEDOUT));
    }
}

void dial_grant(struct dial *dial, const char *key)
{
    struct registry_entry *entry = key ? registry_find(&dial->upstream->servers, key) : NULL;
    if (key && !entry) {
        upstream_begin_change(dial->upstream);
        upstream_end_change(dial->upstream);
        return;
    }
    upstream_withdraw(dial->upstream, &dial->claim, false);
    ev_timer_stop(loop_of(dial), &dial->timer);
    if (entry && !dial->claim.server)
        upstream_claim_again(CONTAINER_OF(entry, struct server, entry), &dial->claim);
    begin_attempt(dial, DIAL_NO_SERVER);
}

struct dial_progress dial_progress(const struct dial *dial)
{
    if (dial->fd >= 0)
        return (struct dial_progress){dial->claim.server, dial->fd, dial->attempts,
                                      MIN(dial->deadline, DURATION_OFF), false};
    // An attempt that has no socket yet begins again.
    return (struct dial_progress){.fd = -1,
                                  .attempts = dial->attempts - !dial->is_waiting,
                                  .deadline = dial->is_waiting ? dial->deadline : 0};
}

static void go_on(struct dial *dial, const struct dial_progress *progress)
{
    dial->attempts = progress->attempts;
    if (!progress->server) {
        claim_server(dial, progress->deadline ? progress->deadline : DURATION_OFF);
        return;
    }
    upstream_claim_again(progress->server, &dial->claim);
    dial->fd = progress->fd;
    if (progress->is_ack_held)
        socket_set(dial->fd, IPPROTO_TCP, TCP_QUICKACK, 1);
    dial->deadline = MIN(progress->deadline, clock_now() + dial->claim.rules.connect_timeout);
    ev_io_set(&dial->io, dial->fd, 0);
    wait_for(dial, EV_READ | EV_WRITE);
}

void dial_start(struct dial *dial, const struct dial_order *order,
                void (*on_done)(struct dial *, enum dial_outcome))
{
    const struct proxy_header *origin = order->origin;
    *dial = (struct dial){
        .claim = {.mailbox = order->mailbox,
                  .never_waits = order->never_waits,
                  .answered.deliver = on_claim_answered,
                  .wish = wish_of(&origin->source, origin->authority)},
        .origin = origin,
        .complete_origin = order->complete_origin,
        .socket_buffer = order->socket_buffer,
        .passes_alpn = order->passes_alpn,
        .upstream = order->upstream,
        .fd = -1,
        .on_done = on_done,
    };
    ev_init(&dial->io, on_socket);
    ev_init(&dial->timer, on_timer);
    go_on(dial, order->progress ? order->progress : &(struct dial_progress){.fd = -1});
}

void dial_free(struct dial *dial)
{
    if (!dial->upstream)
        return;
    if (dial->is_waiting)
        upstream_withdraw(dial->upstream, &dial->claim, false);
    close_socket(dial);
    upstream_release(dial->claim.server);
    for (size_t i = 0; i < REMEMBERED_ATTEMPTS; i++)
        server_drop(dial->claim.wish.tried[i]);
    tls_client_drop(dial->claim.tls);
    dial->upstream = NULL;
}
