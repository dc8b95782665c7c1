// What the proxy reads for itself before it dials. A PROXY header is taken off the stream, to the
// byte. What is read for routing is kept, and goes to the server first.
#include "spliced/proxy/connection/setup.h"

#include <errno.h>

#include "proxy/limits/admission.h"
#include "spliced/base/loop.h"
#include "spliced/conf/match/routing.h"

#define READ_SIZE (16 * KIB)

static struct ev_loop *loop_of(const struct preread *preread)
{
    return preread->connection->worker->loop;
}

static int fd_of(const struct preread *preread)
{
    return relay_fd(&preread->connection->relay, SIDE_CLIENT);
}

static void wait_for(struct preread *preread, int events)
{
    io_watch(loop_of(preread), &preread->io, events);
}

static void stop(struct preread *preread)
{
    ev_io_stop(loop_of(preread), &preread->io);
    ev_timer_stop(loop_of(preread), &preread->timeout.timer);
    pending_handshake_remove(&preread->pending);
    loaded_conf_drop(preread->loaded_conf);
    preread->loaded_conf = NULL;
    preread->phase = PREREAD_OVER;
}

static void note_authority(struct preread *preread)
{
    preread->connection->setup->origin.authority =
        (struct bytes){preread->server_name.text, strlen(preread->server_name.text)};
}

static void note_hello(struct preread *preread)
{
    struct bytes offered = preread->hello.alpn_list;
    preread->server_name = server_name_normalize(preread->hello.server_name);
    preread->connection->setup->origin.alpn = alpn_list_next(&offered);
}

static void route(struct preread *preread, enum protocol protocol, struct bytes alpn_list)
{
    struct connection *connection = preread->connection;
    if (!pending_handshake_remove(&preread->pending)) {
        connection_close(connection, CLOSE_CROWDED_OUT);
        return;
    }
    struct route_facts facts = {&connection->client, protocol, preread->server_name.text,
                                alpn_list};
    connection->target = routing_choose(preread->conf, &facts) & CONNECTION_TARGET_MASK;
    note_authority(preread);
    stop(preread);
    connection_connect(connection);
}

static void route_by_hello(struct preread *preread)
{
    const struct hello *hello = &preread->hello;
    note_hello(preread);
    route(preread, preread->progress == HELLO_KNOWN ? hello->protocol : PROTOCOL_OTHER,
          hello->alpn_list);
}

// Returns the length, or 0 at the end. After -1 there is nothing to do, and the connection may be
// gone.
static ssize_t receive(struct preread *preread, struct text *into, int flags)
{
    uint8_t *buffer = preread->connection->worker->relay.buffer;
    ssize_t length = recv(fd_of(preread), buffer, READ_SIZE, flags);
    if (length < 0 && errno != EAGAIN && errno != EINTR)
        connection_close(preread->connection, CLOSE_HANDSHAKE_ABORTED);
    if (length <= 0)
        return length;
    text_add_bytes(into, buffer, (size_t)length);
    if (!into->failed)
        return length;
    connection_close(preread->connection, CLOSE_NO_RESOURCES);
    return -1;
}

static void read_hello(struct preread *preread)
{
    ssize_t length = receive(preread, &preread->input, 0);
    if (length < 0)
        return;
    if (length > 0)
        preread->progress =
            hello_read(&preread->hello, (struct bytes){preread->input.data, preread->input.length});
    if (preread->progress == HELLO_TOO_LONG)
        connection_close(preread->connection, CLOSE_HELLO_TOO_LONG);
    else if (preread->progress == HELLO_NO_MEMORY)
        connection_close(preread->connection, CLOSE_NO_RESOURCES);
    else if (preread->progress == HELLO_KNOWN || length == 0 ||
             (preread->progress == HELLO_UNDECIDED && !preread->conf->routes_by_plain_protocol))
        route_by_hello(preread);
}

static void shake_hands(struct preread *preread)
{
    static struct log_limit failure_log;
    struct connection *connection = preread->connection;
    struct tls_session *tls = relay_tls(&connection->relay, SIDE_CLIENT);
    struct failure failure;
    enum tls_step step = tls_handshake(tls, &failure);
    if (step == TLS_WANTS_READ || step == TLS_WANTS_WRITE) {
        wait_for(preread, step == TLS_WANTS_READ ? EV_READ : EV_WRITE);
        return;
    }
    const char *name = tls_server_name(tls);
    memcpy(preread->server_name.text, name, strlen(name) + 1);
    if (step == TLS_FAILED)
        log_limited(&failure_log, LOG_LEVEL_INFO, "listen %s: client %s: %s", preread->conf->name,
                    endpoint_text(&connection->client).text, failure.message);
    if (step != TLS_DONE) {
        static const enum close_reason reasons[] = {[TLS_PEER_LEFT] = CLOSE_HANDSHAKE_ABORTED,
                                                    [TLS_FAILED] = CLOSE_TLS_FAILED,
                                                    [TLS_NO_MEMORY] = CLOSE_NO_RESOURCES};
        connection_close(connection, reasons[step]);
        return;
    }
    connection_count_tls(connection, SIDE_CLIENT);
    struct bytes agreed = connection->setup->origin.alpn = tls_protocol(tls);
    char list[256] = {(char)agreed.length};
    if (agreed.length)
        memcpy(list + 1, agreed.data, agreed.length);
    route(preread, PROTOCOL_TLS, (struct bytes){list, agreed.length + 1});
}

static const struct target_conf *target_by_address(const struct preread *preread)
{
    const struct listen_conf *conf = preread->conf;
    struct route_facts facts = {&preread->connection->client, PROTOCOL_OTHER, "", {0}};
    return listen_target(conf, routing_choose(conf, &facts));
}

// The client's real address is known by now.
static void admit(struct preread *preread)
{
    struct connection *connection = preread->connection;
    enum close_reason refusal = admission_enter(connection, preread->conf);
    if (refusal == CLOSE_NONE && preread->tls &&
        relay_attach_tls(&connection->relay, SIDE_CLIENT,
                         tls_accept(preread->tls, fd_of(preread))) < 0)
        refusal = CLOSE_NO_RESOURCES;
    if (refusal != CLOSE_NONE) {
        connection_close(connection, refusal);
    } else if (preread->tls || routing_needs_bytes(preread->conf, &connection->client) ||
               target_hashes_names(target_by_address(preread))) {
        preread->phase = preread->tls ? PREREAD_TLS : PREREAD_HELLO;
        pending_handshake_add(&preread->pending);
        wait_for(preread, EV_READ);
    } else {
        route_by_hello(preread);
    }
}

// Takes bytes off the stream that a peek has shown to be there.
static bool skip(struct preread *preread, size_t length)
{
    while (length > 0) {
        ssize_t taken = recv(fd_of(preread), preread->connection->worker->relay.buffer, length, 0);
        if (taken == 0 || (taken < 0 && errno != EINTR))
            return false;
        length -= (size_t)MAX(taken, 0);
    }
    return true;
}

static void read_header(struct preread *preread)
{
    static struct log_limit problem_log;
    struct connection *connection = preread->connection;
    struct proxy_header *header = &connection->setup->origin;
    size_t taken = preread->header.length;
    ssize_t seen = receive(preread, &preread->header, MSG_PEEK);
    if (seen == 0)
        connection_close(connection, CLOSE_HANDSHAKE_ABORTED);
    if (seen <= 0)
        return;
    const char *problem = NULL;
    ssize_t length = proxy_header_parse(
        (struct bytes){preread->header.data, preread->header.length}, header, &problem);
    if (length < 0) {
        log_limited(&problem_log, LOG_LEVEL_WARN, "listen %s: bad PROXY header from %s: %s",
                    preread->conf->name, endpoint_text(&connection->client).text, problem);
        connection_close(connection, CLOSE_BAD_PROXY_HEADER);
        return;
    }
    ssize_t ours = length ? length - (ssize_t)taken : seen;
    if (!skip(preread, (size_t)ours)) {
        connection_close(connection, CLOSE_HANDSHAKE_ABORTED);
    } else if (length > 0) {
        if (header->source.family != AF_UNSPEC) {
            connection->client = header->source;
            connection->local = header->destination;
        }
        admit(preread);
    }
}

static void on_client(UNUSED struct ev_loop *loop, ev_io *io, int events)
{
    struct preread *preread = CONTAINER_OF(io, struct preread, io);
    if (events & EV_ERROR)
        connection_close(preread->connection, CLOSE_NO_RESOURCES);
    else if (preread->phase == PREREAD_HEADER)
        read_header(preread);
    else if (preread->phase == PREREAD_TLS)
        shake_hands(preread);
    else
        read_hello(preread);
}

static void on_timeout(struct timeout *timeout)
{
    struct preread *preread = CONTAINER_OF(timeout, struct preread, timeout);
    struct tls_session *tls = relay_tls(&preread->connection->relay, SIDE_CLIENT);
    nanoseconds our_delay = tls ? tls_take_delay(tls) : 0;
    if (our_delay > 0) {
        timeout_start(loop_of(preread), timeout, clock_now(), our_delay);
        return;
    }
    // A silent client may be waiting for the server to speak first.
    if (preread->phase == PREREAD_HELLO && preread->progress == HELLO_UNDECIDED &&
        target_by_address(preread)->name)
        route_by_hello(preread);
    else
        connection_close(preread->connection, CLOSE_HANDSHAKE_TIMEOUT);
}

static bool must_send_header(const struct listen_conf *conf, const struct endpoint *peer)
{
    if (!conf->accept_proxy)
        return false;
    const struct source_list *from = &conf->accept_proxy->from;
    for (size_t i = 0; i < from->count; i++)
        if (cidr_contains(&from->networks[i], peer))
            return true;
    return from->has_unix && peer->family == AF_UNIX;
}

static bool reads_anything(const struct listen_conf *conf)
{
    return conf->accept_proxy || conf->certificate_count || conf->route_count ||
           target_hashes_names(&conf->to);
}

static struct preread *new_preread(struct connection *connection)
{
    struct preread *preread = connection->setup->preread = malloc(sizeof(*preread));
    if (!preread)
        return NULL;
    *preread = (struct preread){
        .connection = connection, .pending.connection = connection, .progress = HELLO_UNDECIDED};
    ev_io_init(&preread->io, on_client, fd_of(preread), 0);
    timeout_init(&preread->timeout, on_timeout);
    return preread;
}

static void take_conf(struct preread *preread)
{
    const struct listener_settings *settings = preread->connection->settings;
    preread->loaded_conf = loaded_conf_hold(settings->loaded_conf);
    preread->conf = settings->conf;
    preread->tls =
        settings->loaded_conf->listeners[settings->conf - settings->loaded_conf->conf->listeners];
    timeout_start(loop_of(preread), &preread->timeout, preread->connection->accepted_at,
                  preread->conf->handshake_timeout);
}

int preread_resume(struct connection *connection, enum preread_phase phase, struct bytes header,
                   struct bytes input)
{
    struct preread *preread = new_preread(connection);
    if (!preread)
        return -ENOMEM;
    preread->phase = phase;
    text_add_bytes(&preread->header, header.data, header.length);
    text_add_bytes(&preread->input, input.data, input.length);
    if (preread->header.failed || preread->input.failed)
        return -ENOMEM;
    const char *problem;
    if (header.length && phase != PREREAD_HEADER)
        proxy_header_parse((struct bytes){preread->header.data, header.length},
                           &connection->setup->origin, &problem);
    if (input.length)
        preread->progress =
            hello_read(&preread->hello, (struct bytes){preread->input.data, input.length});
    if (phase == PREREAD_OVER) {
        note_hello(preread);
        note_authority(preread);
    } else {
        take_conf(preread);
        pending_handshake_add(&preread->pending);
        wait_for(preread, EV_READ);
    }
    return preread->progress == HELLO_NO_MEMORY ? -ENOMEM : 0;
}

void preread_start(struct connection *connection)
{
    const struct listener_settings *settings = connection->settings;
    if (!reads_anything(settings->conf)) {
        enum close_reason refusal = admission_enter(connection, settings->conf);
        if (refusal == CLOSE_NONE)
            connection_connect(connection);
        else
            connection_close(connection, refusal);
        return;
    }
    struct preread *preread = new_preread(connection);
    if (!preread) {
        connection_close(connection, CLOSE_NO_RESOURCES);
        return;
    }
    take_conf(preread);
    if (must_send_header(preread->conf, &connection->client)) {
        pending_handshake_add(&preread->pending);
        wait_for(preread, EV_READ);
    } else {
        admit(preread);
    }
}

void preread_free(struct preread *preread)
{
    if (!preread)
        return;
    stop(preread);
    text_free(&preread->header);
    text_free(&preread->input);
    hello_free(&preread->hello);
    free(preread);
}
