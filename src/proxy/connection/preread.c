// A PROXY header is peeked at, and then exactly its bytes are read, so that OpenSSL's first read
// starts at a TLS record. What is read for routing is kept, and goes to the server first.
// If it turns out to be a hello that we must answer ourselves, it goes to OpenSSL instead.
#include "proxy/connection/preread.h"

#include <errno.h>

#include "spliced/base/loop.h"
#include "spliced/conf/match/routing.h"
#include "spliced/relay/stream/relay.h"

#define READ_SIZE (16 * KIB)

static struct ev_loop *loop_of(const struct preread *preread)
{
    return preread->connection->worker->loop;
}

bool preread_is_needed(const struct listen_conf *conf)
{
    return conf->accept_proxy || conf->certificate_count || conf->route_count || conf->starttls ||
           target_hashes_names(&conf->to);
}

bool preread_expects_header(const struct listen_conf *conf, const struct endpoint *peer)
{
    if (!conf->accept_proxy)
        return false;
    const struct source_list *from = &conf->accept_proxy->from;
    for (size_t i = 0; i < from->count; i++)
        if (cidr_contains(&from->networks[i], peer))
            return true;
    return from->has_unix && peer->family == AF_UNIX;
}

struct preread *preread_new(struct connection *connection, int fd,
                            void (*on_ready)(struct ev_loop *, ev_io *, int),
                            void (*on_timeout)(struct timeout *))
{
    struct preread *preread = malloc(sizeof(*preread));
    if (!preread)
        return NULL;
    *preread = (struct preread){.connection = connection,
                                .pending.connection = connection,
                                .failure = CLOSE_NONE,
                                .progress = HELLO_UNDECIDED};
    ev_io_init(&preread->io, on_ready, fd, 0);
    timeout_init(&preread->timeout, on_timeout);
    return preread;
}

int preread_restore(struct preread *preread, struct bytes header, struct bytes input,
                    struct proxy_header *whole_header)
{
    text_add_bytes(&preread->header, header.data, header.length);
    text_add_bytes(&preread->input, input.data, input.length);
    if (preread->header.failed || preread->input.failed)
        return -ENOMEM;
    const char *problem;
    if (header.length && whole_header)
        proxy_header_parse((struct bytes){preread->header.data, header.length}, whole_header,
                           &problem);
    if (input.length)
        preread->progress =
            hello_read(&preread->hello, (struct bytes){preread->input.data, input.length});
    return preread->progress == HELLO_NO_MEMORY ? -ENOMEM : 0;
}

static struct bytes input_of(const struct preread *preread)
{
    return (struct bytes){preread->input.data, preread->input.length};
}

static void read_host(struct preread *preread)
{
    if (preread->conf->routes_by_host)
        http_host_read(&preread->host, input_of(preread));
}

void preread_start(struct preread *preread)
{
    const struct listener_settings *settings = preread->connection->settings;
    struct loaded_conf *loaded = preread->loaded_conf = loaded_conf_hold(settings->loaded_conf);
    preread->conf = settings->conf;
    preread->tls = loaded->listeners[settings->conf - loaded->conf->listeners];
    if (preread->tls)
        preread->stage = preread->conf->has_passthrough ? PREREAD_BEFORE_TLS : PREREAD_HANDSHAKE;
    read_host(preread);
    timeout_start(loop_of(preread), &preread->timeout, preread->connection->accepted_at,
                  preread->conf->handshake_timeout);
}

void preread_stop(struct preread *preread)
{
    ev_io_stop(loop_of(preread), &preread->io);
    ev_timer_stop(loop_of(preread), &preread->timeout.timer);
    pending_handshake_remove(&preread->pending);
    loaded_conf_drop(preread->loaded_conf);
    preread->loaded_conf = NULL;
}

void preread_move_to_loop(struct preread *preread, struct ev_loop *from, struct ev_loop *to)
{
    io_move(from, to, &preread->io);
    timeout_move(from, to, &preread->timeout.timer);
}

void preread_free(struct preread *preread)
{
    if (!preread)
        return;
    preread_stop(preread);
    text_free(&preread->header);
    text_free(&preread->input);
    hello_free(&preread->hello);
    free(preread);
}

// Returns false, for a step to return in turn.
static bool fail(struct preread *preread, enum close_reason reason)
{
    preread->failure = reason;
    return false;
}

// Returns the length, 0 at the end of the stream, or a negative errno. Sets `failure` if need be.
static ssize_t receive(struct preread *preread, struct text *into, int flags)
{
    uint8_t *buffer = preread->connection->worker->relay.buffer;
    ssize_t length = recv(preread->io.fd, buffer, READ_SIZE, flags);
    if (length < 0 && !error_is_transient(-errno))
        fail(preread, CLOSE_HANDSHAKE_ABORTED);
    if (length <= 0)
        return length < 0 ? -errno : 0;
    text_add_bytes(into, buffer, (size_t)length);
    if (!into->failed)
        return length;
    fail(preread, CLOSE_NO_RESOURCES);
    return -ENOMEM;
}

ssize_t preread_receive(struct preread *preread)
{
    return receive(preread, &preread->input, 0);
}

// Takes bytes off the stream that a peek has shown to be there.
static int skip(struct preread *preread, size_t length)
{
    while (length > 0) {
        ssize_t taken = recv(preread->io.fd, preread->connection->worker->relay.buffer, length, 0);
        if (taken == 0 || (taken < 0 && errno != EINTR))
            return taken ? -errno : -EPIPE;
        length -= (size_t)MAX(taken, 0);
    }
    return 0;
}

bool preread_header(struct preread *preread, struct proxy_header *header)
{
    static struct log_limit problem_log;
    size_t taken = preread->header.length;
    ssize_t seen = receive(preread, &preread->header, MSG_PEEK);
    if (seen <= 0)
        return seen == 0 ? fail(preread, CLOSE_HANDSHAKE_ABORTED) : false;
    const char *problem = NULL;
    ssize_t length = proxy_header_parse(
        (struct bytes){preread->header.data, preread->header.length}, header, &problem);
    if (length < 0) {
        log_limited(&problem_log, LOG_LEVEL_WARN, "listen %s: bad PROXY header from %s: %s",
                    preread->conf->name, endpoint_text(&preread->connection->client).text, problem);
        return fail(preread, CLOSE_BAD_PROXY_HEADER);
    }
    // While the header is incomplete, all that has come is part of it.
    if (skip(preread, length ? (size_t)length - taken : (size_t)seen) < 0)
        return fail(preread, CLOSE_HANDSHAKE_ABORTED);
    return length > 0;
}

int preread_begin_tls(struct preread *preread, struct relay *relay)
{
    struct tls_session *tls = tls_accept(preread->tls, preread->io.fd);
    if (relay_attach_tls(relay, SIDE_CLIENT, tls) < 0 || tls_give_back(tls, input_of(preread)) < 0)
        return -ENOMEM;
    // No read event would come for a hello that has left the socket.
    if (preread->input.length)
        io_watch(loop_of(preread), &preread->io, EV_WRITE);
    text_free(&preread->input);
    hello_free(&preread->hello);
    preread->input = (struct text){0};
    preread->hello = (struct hello){0};
    preread->host = (struct http_host){0};
    preread->progress = HELLO_UNDECIDED;
    preread->stage = PREREAD_HANDSHAKE;
    return 0;
}

bool preread_tls_handshake(struct preread *preread, struct tls_session *tls)
{
    static struct log_limit failure_log;
    static const enum close_reason reasons[] = {[TLS_PEER_LEFT] = CLOSE_HANDSHAKE_ABORTED,
                                                [TLS_FAILED] = CLOSE_TLS_FAILED,
                                                [TLS_NO_MEMORY] = CLOSE_NO_RESOURCES};
    struct failure failure;
    enum tls_step step = tls_handshake(tls, &failure);
    if (step == TLS_WANTS_READ || step == TLS_WANTS_WRITE) {
        io_watch(loop_of(preread), &preread->io, step == TLS_WANTS_READ ? EV_READ : EV_WRITE);
        return false;
    }
    // The access log shows the name after a failure too.
    const char *name = tls_server_name(tls);
    memcpy(preread->server_name.text, name, strlen(name) + 1);
    if (step == TLS_FAILED)
        log_limited(&failure_log, LOG_LEVEL_INFO, "listen %s: client %s: %s", preread->conf->name,
                    endpoint_text(&preread->connection->client).text, failure.message);
    if (step == TLS_DONE) {
        preread->stage = PREREAD_AFTER_TLS;
        io_watch(loop_of(preread), &preread->io, EV_READ);
    }
    return step == TLS_DONE || fail(preread, reasons[step]);
}

bool preread_hello(struct preread *preread)
{
    ssize_t length = preread_receive(preread);
    if (length < 0)
        return false;
    if (length > 0 && preread->progress != HELLO_KNOWN)
        preread->progress = hello_read(&preread->hello, input_of(preread));
    if (preread->progress == HELLO_TOO_LONG)
        return fail(preread, CLOSE_HELLO_TOO_LONG);
    if (preread->progress == HELLO_NO_MEMORY)
        return fail(preread, CLOSE_NO_RESOURCES);
    read_host(preread);
    if (preread->starttls.stage)
        return preread->progress == HELLO_KNOWN || length == 0;
    return length == 0 || !preread_needs_more(preread, NULL);
}

ssize_t preread_receive_decrypted(struct preread *preread, struct tls_session *tls)
{
    uint8_t *buffer = preread->connection->worker->relay.buffer;
    ssize_t length = tls_read(tls, buffer, TLS_RECORD_SIZE);
    if (length > 0)
        text_add_bytes(&preread->input, buffer, (size_t)length);
    if (preread->input.failed)
        preread->failure = CLOSE_NO_RESOURCES;
    return length;
}

bool preread_decrypted(struct preread *preread, struct tls_session *tls)
{
    ssize_t length = preread_receive_decrypted(preread, tls);
    if (preread->failure != CLOSE_NONE)
        return false;
    if (length < 0 && tls_read_is_over(tls))
        return fail(preread, CLOSE_HANDSHAKE_ABORTED);
    read_host(preread);
    return tls_read_is_over(tls) || !preread_needs_more(preread, tls);
}

static struct stream_facts stream_facts_of(const struct preread *preread, bool awaits_bytes)
{
    static const enum route_stage stages[] = {[PREREAD_WITHOUT_TLS] = ROUTE_WITHOUT_TLS,
                                              [PREREAD_BEFORE_TLS] = ROUTE_BEFORE_TLS,
                                              [PREREAD_HANDSHAKE] = ROUTE_AFTER_TLS,
                                              [PREREAD_AFTER_TLS] = ROUTE_AFTER_TLS};
    bool awaits_protocol = awaits_bytes && stages[preread->stage] != ROUTE_AFTER_TLS;
    return (struct stream_facts){
        .stage = stages[preread->stage],
        .first_bytes = input_of(preread),
        .host = preread->host.name.text,
        .awaits_bytes = awaits_bytes,
        .awaits_host = awaits_bytes && preread->host.stage != HTTP_HOST_DONE,
        .awaits_tls_hello =
            awaits_protocol && (preread->progress == HELLO_PARTIAL || !preread->input.length),
        .awaits_plain_protocol = awaits_protocol && preread->progress == HELLO_UNDECIDED,
    };
}

static struct route_decision decide(const struct preread *preread, const struct tls_session *tls,
                                    bool awaits_bytes)
{
    const struct hello *hello = &preread->hello;
    struct server_name_text name =
        tls ? preread->server_name : server_name_normalize(hello->server_name);
    struct route_facts facts = {
        &preread->connection->client,
        preread->progress == HELLO_KNOWN ? hello->protocol : PROTOCOL_OTHER,
        name.text,
        hello->alpn_list,
    };
    char list[256];
    if (tls) {
        // Routes take an ALPN list, in which each entry follows its length.
        struct bytes agreed = tls_protocol(tls);
        list[0] = (char)agreed.length;
        if (agreed.length)
            memcpy(list + 1, agreed.data, agreed.length);
        facts.protocol = PROTOCOL_TLS;
        facts.alpn_list = (struct bytes){list, agreed.length + 1};
    }
    struct stream_facts stream = stream_facts_of(preread, awaits_bytes);
    struct route_decision decision = routing_decide(preread->conf, &facts, &stream);
    if (stream.awaits_tls_hello &&
        target_hashes_names(listen_target(preread->conf, decision.target)))
        decision.is_final = false;
    // Logs and PROXY headers want the name, so a hello that has begun is read to its end. A prefix
    // may belong to another protocol that starts with the same bytes.
    if (preread->progress == HELLO_PARTIAL && !decision.is_by_prefix)
        decision.is_final = false;
    return decision;
}

bool preread_needs_more(const struct preread *preread, const struct tls_session *tls)
{
    return !decide(preread, tls, true).is_final;
}

bool preread_may_route_silence(const struct preread *preread, const struct tls_session *tls)
{
    // The rest of a hello or of a request's head could name another target.
    if (preread->starttls.stage || preread->stage == PREREAD_HANDSHAKE ||
        preread->progress == HELLO_PARTIAL || preread->host.stage == HTTP_HOST_IN_HEADERS)
        return false;
    struct route_decision decision = decide(preread, tls, false);
    return preread->stage == PREREAD_BEFORE_TLS
               ? decision.is_passthrough
               : listen_target(preread->conf, decision.target)->name != NULL;
}

bool preread_passes_through(const struct preread *preread)
{
    return decide(preread, NULL, false).is_passthrough;
}

void preread_describe_client(struct preread *preread, const struct tls_session *tls,
                             struct proxy_header *origin)
{
    struct bytes offered = preread->hello.alpn_list;
    if (tls)
        tls_describe_client(tls, &preread->client_tls);
    else
        preread->server_name = server_name_normalize(preread->hello.server_name);
    origin->tls = tls ? &preread->client_tls : NULL;
    origin->alpn = tls ? tls_protocol(tls) : alpn_list_next(&offered);
    origin->authority =
        (struct bytes){preread->server_name.text, strlen(preread->server_name.text)};
}

unsigned preread_choose_target(const struct preread *preread, const struct tls_session *tls)
{
    return (unsigned)decide(preread, tls, false).target;
}
