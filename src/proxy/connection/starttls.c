// A PostgreSQL client asks for encryption in plain text, and waits for one byte: S starts TLS, and
// N lets it ask for another kind or go on without. Since release 17 it may also start TLS at once,
// which is called direct.
#include "proxy/connection/starttls.h"

#include "proxy/connection/preread.h"
#include "spliced/base/socket.h"
#include "spliced/wire/postgres_opening.h"

#define TLS_HANDSHAKE_RECORD 0x16

static bool fail(struct preread *preread, enum close_reason reason)
{
    preread->failure = reason;
    return false;
}

static bool refuse(struct preread *preread, const char *problem)
{
    static struct log_limit problem_log;
    log_limited(&problem_log, LOG_LEVEL_INFO, "listen %s: client %s: %s", preread->conf->name,
                endpoint_text(&preread->connection->client).text, problem);
    return fail(preread, CLOSE_TLS_FAILED);
}

static bool finish(struct preread *preread, enum starttls_stage stage)
{
    preread->starttls.stage = stage;
    return true;
}

static enum postgres_opening opening_of(const struct preread *preread)
{
    return postgres_opening_read((struct bytes){preread->input.data, preread->input.length});
}

// Plain text must not reach a server that trusts us to have checked the client.
static bool refuse_plain_text(struct preread *preread)
{
    AUTO_TEXT struct text error = {0};
    postgres_add_refusal(&error, "spliced: this port requires TLS; connect with sslmode=require "
                                 "or stricter");
    if (!error.failed)
        socket_send(preread->io.fd, error.data, error.length);
    // A reset could make the client discard the error.
    socket_reset_on_close(preread->io.fd, false);
    return refuse(preread, "it did not ask for TLS");
}

static bool answer(struct preread *preread, const char *letter)
{
    text_clear(&preread->input);
    return socket_send(preread->io.fd, letter, 1) == 1 || fail(preread, CLOSE_HANDSHAKE_ABORTED);
}

static bool terminate_tls(struct preread *preread, struct relay *relay)
{
    preread->starttls.stage = STARTTLS_HANDSHAKING;
    return preread_begin_tls(preread, relay) < 0 ? fail(preread, CLOSE_NO_RESOURCES) : false;
}

// The next event brings the client's hello.
static bool begin_tls(struct preread *preread, struct relay *relay)
{
    if (preread->stage == PREREAD_HANDSHAKE)
        return terminate_tls(preread, relay);
    preread->starttls.stage = STARTTLS_READING_HELLO;
    return false;
}

static bool must_decrypt(const struct preread *preread)
{
    return preread->tls && !preread_passes_through(preread);
}

// Only peeks, because OpenSSL must read the record itself.
static bool starts_direct_tls(const struct preread *preread)
{
    const struct starttls *starttls = &preread->starttls;
    uint8_t first;
    return !preread->input.length && !starttls->has_asked_for_tls && !starttls->has_asked_for_gss &&
           recv(preread->io.fd, &first, 1, MSG_PEEK) == 1 && first == TLS_HANDSHAKE_RECORD;
}

static bool negotiate(struct preread *preread, struct relay *relay)
{
    struct starttls *starttls = &preread->starttls;
    bool offers_tls = !preread->conf->declines_tls;
    if (starts_direct_tls(preread))
        return offers_tls ? begin_tls(preread, relay)
                          : refuse(preread, "it began TLS, but this listener has no \"tls\" line");
    ssize_t length = preread_receive(preread);
    if (length <= 0)
        return length == 0 ? fail(preread, CLOSE_HANDSHAKE_ABORTED) : false;
    enum postgres_opening opening = opening_of(preread);
    if (opening == OPENING_INCOMPLETE)
        return false;
    if (opening == OPENING_CANCEL_REQUEST)
        return finish(preread, STARTTLS_CANCELLING);
    if (opening == OPENING_OTHER)
        return must_decrypt(preread) ? refuse_plain_text(preread) : finish(preread, STARTTLS_DONE);
    // Bytes that come with an SSLRequest could be taken for encrypted ones.
    if (opening == OPENING_MALFORMED)
        return refuse(preread, "its request has a wrong length, or other bytes came after it");
    bool wants_tls = opening == OPENING_SSL_REQUEST;
    bool *has_asked = wants_tls ? &starttls->has_asked_for_tls : &starttls->has_asked_for_gss;
    if (*has_asked)
        return refuse(preread, "it asked twice for the same encryption");
    *has_asked = true;
    if (wants_tls && offers_tls)
        return answer(preread, "S") && begin_tls(preread, relay);
    answer(preread, "N");
    return false;
}

static bool shake_hands(struct preread *preread, struct tls_session *tls)
{
    if (!preread_tls_handshake(preread, tls))
        return false;
    // As on the server, this keeps a client of another protocol from being led here.
    if (!preread->starttls.has_asked_for_tls && !tls_protocol(tls).length)
        return refuse(preread, "it began TLS without an SSLRequest, and without ALPN");
    preread->starttls.stage = STARTTLS_READING_STARTUP;
    return false;
}

static bool read_startup(struct preread *preread, struct tls_session *tls)
{
    preread_receive_decrypted(preread, tls);
    if (preread->failure != CLOSE_NONE)
        return false;
    switch (opening_of(preread)) {
    case OPENING_INCOMPLETE:
        return tls_read_is_over(tls) ? fail(preread, CLOSE_HANDSHAKE_ABORTED) : false;
    case OPENING_OTHER:
        return finish(preread, STARTTLS_DONE);
    case OPENING_CANCEL_REQUEST:
        return finish(preread, STARTTLS_CANCELLING);
    default:
        return refuse(preread, "it sent a malformed request, or asked for encryption inside TLS");
    }
}

static bool read_hello(struct preread *preread, struct relay *relay)
{
    if (!preread_hello(preread))
        return false;
    if (preread->progress == HELLO_KNOWN && preread->hello.protocol == PROTOCOL_TLS)
        return must_decrypt(preread) ? terminate_tls(preread, relay)
                                     : finish(preread, STARTTLS_DONE);
    return preread->progress == HELLO_KNOWN ? refuse(preread, "it did not send a TLS hello")
                                            : fail(preread, CLOSE_HANDSHAKE_ABORTED);
}

bool starttls_step(struct preread *preread, struct relay *relay)
{
    switch (preread->starttls.stage) {
    case STARTTLS_NEGOTIATING:
        return negotiate(preread, relay);
    case STARTTLS_HANDSHAKING:
        return shake_hands(preread, relay_tls(relay, SIDE_CLIENT));
    case STARTTLS_READING_STARTUP:
        return read_startup(preread, relay_tls(relay, SIDE_CLIENT));
    default:
        return read_hello(preread, relay);
    }
}

bool starttls_must_ask_server(const struct preread *preread)
{
    return preread && preread->starttls.has_asked_for_tls && preread->progress == HELLO_KNOWN;
}
