// The checks over a stream socket: its connect, handshake and close, and the tcp, http and script
// checks themselves.
#include "upstream/health/probe_socket.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>

#include "spliced/base/loop.h"
#include "spliced/base/socket.h"
#include "spliced/base/units.h"
#include "spliced/upstream/upstream.h"
#include "spliced/wire/check_reply.h"
#include "upstream/health/protocol/dialogue.h"
#include "upstream/health/script_report.h"

// Servers log an error if we close in the middle of their answer, so we read on for this long.
#define LINGER_TIME (50 * MILLISECOND)
#define QUOTED_BYTES 40

static struct tls_session *tls_of(const struct probe *probe)
{
    return probe->handshake ? probe->handshake->tls : NULL;
}

static const char *refusal_of(const struct probe *probe)
{
    return tls_of(probe) ? tls_refusal(tls_of(probe)) : NULL;
}

static bool may_be_refused(const struct probe *probe)
{
    return tls_of(probe) && probe->reply.length == 0 && tls_may_yet_refuse(tls_of(probe));
}

static void finish_refused(struct probe *probe)
{
    probe_finish(probe, PROBE_FAILED, "the server refused our TLS certificate: %s",
                 refusal_of(probe));
}

ssize_t probe_receive(struct probe *probe)
{
    uint8_t bytes[2 * TLS_RECORD_SIZE];
    size_t room = MIN(TLS_RECORD_SIZE, CHECK_REPLY_LIMIT - probe->reply.length);
    if (room == 0)
        return -EMSGSIZE;
    ssize_t length = tls_of(probe) ? tls_read(tls_of(probe), bytes, room)
                                   : count_or_errno(recv(probe->io.fd, bytes, room, 0));
    if (length < 0)
        return length == -EINTR ? -EAGAIN : length;
    // The end of a TLS stream may have arrived with these bytes, and no event would report it.
    if (tls_of(probe) && tls_read_is_over(tls_of(probe)))
        ev_feed_event(probe->loop, &probe->io, EV_READ);
    text_add_bytes(&probe->reply, bytes,
                   MIN((size_t)length, CHECK_REPLY_LIMIT - probe->reply.length));
    return probe->reply.failed ? -ENOMEM : length;
}

// A verdict holds even if the server does not let the dialogue end politely.
static bool has_verdict(const struct probe *probe)
{
    return probe->dialogue && probe->dialogue->verdict != DIALOGUE_UNDECIDED;
}

// A server that refuses our certificate resets the connection, but its alert can still be read.
static void finish_unsent(struct probe *probe, int error)
{
    if (may_be_refused(probe))
        probe_receive(probe);
    if (refusal_of(probe))
        finish_refused(probe);
    else if (has_verdict(probe))
        protocol_probe_finish(probe);
    else
        probe_finish_error(probe, error);
}

enum progress probe_send(struct probe *probe, struct bytes bytes)
{
    const char *start = bytes.data + probe->sent;
    size_t length = bytes.length - probe->sent;
    ssize_t sent = tls_of(probe) ? tls_write(tls_of(probe), start, length)
                                 : count_or_errno(send(probe->io.fd, start, length, MSG_NOSIGNAL));
    if (sent < 0 && !error_is_transient((int)sent)) {
        finish_unsent(probe, (int)sent);
        return STEP_FINISHED_PROBE;
    }
    probe->sent += (size_t)MAX(sent, 0);
    if (probe->sent < bytes.length) {
        io_watch(probe->loop, &probe->io, EV_WRITE);
        return STEP_WAITS;
    }
    probe->sent = 0;
    return STEP_DONE;
}

void probe_finish_unanswered(struct probe *probe, ssize_t ending, const char *awaited)
{
    AUTO_TEXT struct text quote = {0};
    if (!probe->dialogue)
        script_quote_answer(probe, (struct bytes){0}, &quote);
    const char *said = text_string(&quote);
    if (refusal_of(probe))
        finish_refused(probe);
    else if (has_verdict(probe))
        protocol_probe_finish(probe);
    else if (ending == 0)
        probe_finish(probe, PROBE_FAILED, "the server closed before %s%s", awaited, said);
    else if (ending == -EMSGSIZE)
        probe_finish(probe, PROBE_WRONG_ANSWER, "64 KiB came without %s%s", awaited, said);
    else if (ending == -ETIMEDOUT)
        probe_finish(probe, PROBE_FAILED, "timed out after %s, waiting for %s%s",
                     duration_text(probe->conf->timeout).text, awaited, said);
    else if (quote.length && !error_is_our_shortage((int)ending))
        probe_finish(probe, PROBE_FAILED, "%s before %s%s", error_text((int)ending), awaited, said);
    else
        probe_finish_error(probe, (int)ending);
}

static void finish_http(struct probe *probe)
{
    int status = probe->http_status;
    bool is_good = status_set_has(&probe->conf->statuses, (unsigned)status);
    probe_finish(probe, is_good ? PROBE_PASSED : PROBE_WRONG_ANSWER, "status %d", status);
}

static const char *tls_name(const struct probe *probe)
{
    return probe->conf->name ? probe->conf->name : probe->server->tls_name;
}

static void add_host_header(const struct probe *probe, struct text *request)
{
    const struct check_conf *conf = probe->conf;
    struct address target = probe_target(probe);
    struct address_text address = address_text(&target);
    const char *host = target.any.sa_family == AF_UNIX ? "localhost" : address.text;
    // Servers refuse a request whose Host differs from the SNI. An IP is never sent as SNI.
    const char *name = tls_of(probe) ? tls_name(probe) : "";
    struct server_name_text sni = server_name_normalize((struct bytes){name, strlen(name)});
    if (sni.text[0] && !strchr(name, ':') && inet_pton(AF_INET, name, &(struct in_addr){0}) != 1)
        host = sni.text;
    text_printf(request, "Host: %s\r\n", conf->host ? conf->host : host);
}

static enum progress send_http_request(struct probe *probe)
{
    const struct check_conf *conf = probe->conf;
    AUTO_TEXT struct text request = {0};
    text_printf(&request, "%s %s HTTP/1.1\r\n", conf->method, conf->path);
    add_host_header(probe, &request);
    text_add(&request, "Connection: close\r\n");
    for (size_t i = 0; i < conf->header_count; i++)
        text_printf(&request, "%s\r\n", conf->headers[i]);
    text_add(&request, "\r\n");
    if (!request.failed)
        return probe_send(probe, (struct bytes){request.data, request.length});
    probe_finish_error(probe, -ENOMEM);
    return STEP_FINISHED_PROBE;
}

static void read_http_response(struct probe *probe)
{
    ssize_t length = probe_receive(probe);
    if (length == -EAGAIN)
        return;
    if (length <= 0 && probe->http_status) {
        finish_http(probe);
    } else if (length <= 0) {
        probe_finish_unanswered(probe, length, "an HTTP status");
    } else if (!probe->http_status) {
        probe->http_status = check_reply_http_status(probe_reply(probe));
        if (probe->http_status > 0)
            timeout_start(probe->loop, &probe->timeout, clock_now(), LINGER_TIME);
        if (probe->http_status >= 0)
            return;
        AUTO_TEXT struct text start = {0};
        text_add_escaped(&start, probe->reply.data, MIN(probe->reply.length, QUOTED_BYTES));
        probe_finish(probe, PROBE_WRONG_ANSWER, "the answer is not HTTP: \"%s\"",
                     text_string(&start));
    }
}

static void run_http(struct probe *probe)
{
    if (probe->step > 0) {
        read_http_response(probe);
    } else if (send_http_request(probe) == STEP_DONE) {
        probe->step++;
        io_watch(probe->loop, &probe->io, EV_READ);
    }
}

static enum progress expect(struct probe *probe, const struct script_step *step)
{
    for (;;) {
        enum reply_match match =
            check_reply_match(probe_reply(probe), &probe->matched, step->text, step->fail);
        if (match == MATCH_EXPECTED)
            return STEP_DONE;
        if (match == MATCH_FAIL) {
            script_finish_on_fail_text(probe);
            return STEP_FINISHED_PROBE;
        }
        ssize_t length = probe_receive(probe);
        if (length == -EAGAIN) {
            io_watch(probe->loop, &probe->io, EV_READ);
            return STEP_WAITS;
        }
        if (length <= 0) {
            probe_finish_unanswered(probe, length, script_name_step(probe).text);
            return STEP_FINISHED_PROBE;
        }
    }
}

static void finish_passed(struct probe *probe)
{
    if (probe->dialogue)
        protocol_probe_finish(probe);
    else
        probe_finish(probe, PROBE_PASSED, probe->conf->kind == CHECK_TCP ? "connected" : "passed");
}

// Keeps reading for a moment. A refusal of our certificate may be on its way. Also, closing with
// the server's banner unread would send a reset.
void probe_await_close(struct probe *probe)
{
    probe->phase = PROBE_CLOSING;
    if (!may_be_refused(probe))
        timeout_start(probe->loop, &probe->timeout, clock_now(), LINGER_TIME);
    io_watch(probe->loop, &probe->io, EV_READ);
}

void probe_begin_closing(struct probe *probe)
{
    if (tls_of(probe))
        tls_close_output(tls_of(probe));
    else
        shutdown(probe->io.fd, SHUT_WR);
    probe_await_close(probe);
}

static void read_to_end(struct probe *probe)
{
    bool was_in_doubt = may_be_refused(probe);
    ssize_t length = probe_receive(probe);
    if (refusal_of(probe))
        finish_refused(probe);
    else if (length <= 0 && length != -EAGAIN)
        finish_passed(probe);
    else if (was_in_doubt && !may_be_refused(probe))
        timeout_start(probe->loop, &probe->timeout, clock_now(), LINGER_TIME);
}

static void run_tcp(struct probe *probe)
{
    if (probe->conf->close == CHECK_CLOSE_FIN || may_be_refused(probe)) {
        probe_begin_closing(probe);
        return;
    }
    // A clean close would leave a TIME_WAIT behind for every check.
    socket_reset_on_close(probe->io.fd, !probe->handshake);
    finish_passed(probe);
}

static void run_script(struct probe *probe)
{
    for (; probe->step < probe->conf->step_count; probe->step++) {
        const struct script_step *step = &probe->conf->steps[probe->step];
        if ((step->is_expect ? expect(probe, step) : probe_send(probe, step->text)) != STEP_DONE)
            return;
    }
    if (may_be_refused(probe))
        probe_begin_closing(probe);
    else
        finish_passed(probe);
}

static struct tls_client *tls_client_of(const struct probe *probe)
{
    const struct upstream *upstream = probe->server->upstream;
    if (!upstream->tls || !(probe->conf->has_tls || probe_uses_traffic_port(probe)))
        return NULL;
    return upstream->tls->checks[probe->conf - upstream->conf->checks];
}

// Where traffic uses TLS, a check starts TLS as traffic does. Elsewhere its own protocol decides.
static bool shares_traffic_tls(const struct probe *probe)
{
    return probe->server->upstream->conf->tls && probe_uses_traffic_port(probe);
}

bool probe_defers_tls(const struct probe *probe)
{
    return probe->conf->kind == CHECK_MYSQL && tls_client_of(probe) && !shares_traffic_tls(probe);
}

static bool sends_ssl_request(const struct probe *probe)
{
    if (probe->conf->kind == CHECK_POSTGRES && !shares_traffic_tls(probe))
        return true;
    // Another port speaks another protocol, such as the HTTPS of a cluster manager.
    return probe->server->upstream->conf->starttls && probe_uses_traffic_port(probe);
}

void probe_begin_deferred_tls(struct probe *probe)
{
    // Nothing that came in plain text may pass for a part of the encrypted conversation.
    text_clear(&probe->reply);
    probe->matched = 0;
    if (!probe->handshake)
        probe->handshake = calloc(1, sizeof(*probe->handshake));
    struct tls_peer peer = {.name = tls_name(probe)};
    if (probe->handshake)
        probe->handshake->tls = tls_connect(tls_client_of(probe), &peer, probe->io.fd);
    if (!tls_of(probe)) {
        probe_finish_error(probe, -ENOMEM);
        return;
    }
    probe->phase = PROBE_HANDSHAKING;
    io_watch(probe->loop, &probe->io, EV_WRITE);
}

static int prepare_handshake(struct probe *probe)
{
    struct address target = probe_target(probe);
    enum proxy_version version = probe_proxy_version(probe);
    struct tls_client *tls = probe_defers_tls(probe) ? NULL : tls_client_of(probe);
    if (version == PROXY_OFF && !tls)
        return 0;
    // PROXY version 1 has no LOCAL command, so it sends the check's own addresses.
    struct proxy_header header = {.is_local = true,
                                  .source = socket_local_endpoint(probe->io.fd),
                                  .destination = endpoint_of(&target)};
    struct tls_peer peer = {.name = tls_name(probe)};
    probe->handshake = calloc(1, sizeof(*probe->handshake));
    if (!probe->handshake)
        return -ENOMEM;
    probe->handshake->sends_ssl_request = tls && sends_ssl_request(probe);
    return server_handshake_prepare(probe->handshake, probe->io.fd, version, &header, tls, &peer);
}

static enum progress continue_handshake(struct probe *probe)
{
    int result = probe->handshake ? server_handshake_step(probe->handshake, probe->io.fd) : 0;
    if (result == 0)
        probe->phase = PROBE_EXCHANGING;
    if (result > 0)
        io_watch(probe->loop, &probe->io, result);
    if (result >= 0)
        return result ? STEP_WAITS : STEP_DONE;
    probe_finish(probe, error_is_our_shortage(result) ? PROBE_INCONCLUSIVE : PROBE_FAILED, "%s",
                 probe->handshake->failure.message);
    return STEP_FINISHED_PROBE;
}

static enum progress check_connect_result(struct probe *probe)
{
    int error = socket_connect_result(probe->io.fd);
    // A server that accepted and then reset still counts as connected.
    if (error == 0 || socket_error_follows_connect(error))
        error = prepare_handshake(probe);
    if (error != 0) {
        probe_finish_error(probe, error);
        return STEP_FINISHED_PROBE;
    }
    probe->phase = PROBE_HANDSHAKING;
    return STEP_DONE;
}

static void on_socket(UNUSED struct ev_loop *loop, ev_io *io, int events)
{
    struct probe *probe = CONTAINER_OF(io, struct probe, io);
    if (events & EV_ERROR) {
        probe_finish_error(probe, -ENOMEM);
        return;
    }
    if ((probe->phase == PROBE_CONNECTING && check_connect_result(probe) != STEP_DONE) ||
        (probe->phase == PROBE_HANDSHAKING && continue_handshake(probe) != STEP_DONE))
        return;
    if (probe->phase == PROBE_CLOSING)
        read_to_end(probe);
    else if (probe->conf->kind == CHECK_HTTP)
        run_http(probe);
    else if (probe->conf->kind == CHECK_SCRIPT)
        run_script(probe);
    else if (dialogue_exists_for(probe->conf->kind))
        protocol_probe_run(probe);
    else
        run_tcp(probe);
}

static void time_out(struct probe *probe)
{
    if (probe->http_status)
        finish_http(probe);
    else if (probe->phase == PROBE_CLOSING)
        finish_passed(probe);
    else if (probe->phase == PROBE_CONNECTING)
        probe_finish_unanswered(probe, -ETIMEDOUT, "the connection");
    else if (probe->phase == PROBE_HANDSHAKING)
        probe_finish_unanswered(probe, -ETIMEDOUT, "the handshake");
    else if (probe->dialogue)
        probe_finish_unanswered(probe, -ETIMEDOUT, probe->dialogue->awaited);
    else if (probe->conf->kind == CHECK_HTTP)
        probe_finish_unanswered(probe, -ETIMEDOUT, "an HTTP status");
    else
        probe_finish_unanswered(probe, -ETIMEDOUT, script_name_step(probe).text);
}

static void start(struct probe *probe)
{
    struct address target = probe_target(probe);
    int fd = socket_open(target.any.sa_family);
    if (fd < 0) {
        probe_finish_error(probe, fd);
        return;
    }
    ev_io_init(&probe->io, on_socket, fd, 0);
    if (probe->conf->kind == CHECK_SCRIPT || dialogue_exists_for(probe->conf->kind) ||
        probe->server->upstream->tls)
        socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    struct endpoint source = upstream_source(probe->server, 0);
    int error = socket_connect(fd, &source, &target);
    if (error == 0 || error == -EINPROGRESS)
        io_watch(probe->loop, &probe->io, EV_WRITE);
    else
        probe_finish_unconnected(probe, error);
}

const struct probe_ops stream_probe_ops = {start, time_out};
