// How TLS works here. A conf's certificates and settings become OpenSSL contexts: server.c for
// listeners and client.c for upstreams, with credentials.c and key_file.c reading the files. Each
// connection then gets a session, which has two phases.
//
// The handshake (this file) advances one step for each socket event. pacing.c may postpone a step,
// so that handshakes cannot starve established connections. OpenSSL writes straight to the socket
// in this phase, because only then can it hand the sending key to the kernel.
//
// After the handshake, OpenSSL reads and writes memory and we make the system calls, so that one
// call moves many records. input.c receives and decrypts. records.c encrypts and sends, and keeps
// what the socket does not take in a backlog.
//
// If the kernel took the sending key, the session is "offloaded" (kernel TLS): plaintext goes
// straight to the socket, even by splice or sendfile (offload.h). OpenSSL always does the
// decrypting.
#include "tls/state.h"

#include <errno.h>
#include <openssl/err.h>

// Enough for any real ClientHello at one byte to a record.
#define MAX_HANDSHAKE_RECORDS 4096

struct tls_session *tls_session_new(SSL *ssl, int fd)
{
    struct tls_session *session = ssl ? calloc(1, sizeof(*session)) : NULL;
    if (session) {
        session->ssl = ssl;
        session->fd = fd;
        session->awaited = SSL_is_server(ssl) ? TLS_WANTS_READ : TLS_WANTS_WRITE;
        if (tls_records_attach(session) == 0 && SSL_set_app_data(ssl, session))
            return session;
    }
    SSL_free(ssl);
    free(session);
    ERR_clear_error();
    return NULL;
}

void tls_session_free(struct tls_session *session)
{
    if (!session)
        return;
    SSL_free(session->ssl);
    tls_records_end(session);
    tls_client_drop(session->client);
    free(session->given_back);
    free(session->server_name);
    free(session->block_name);
    free(session->resume_key);
    free(session);
}

bool tls_peer_has_expired(SSL_SESSION *resumable)
{
    const X509 *certificate = SSL_SESSION_get0_peer(resumable);
    return certificate && ASN1_TIME_cmp_time_t(X509_get0_notAfter(certificate), time(NULL)) <= 0;
}

static enum tls_step explain(struct tls_session *session, int kind, struct failure *failure)
{
    int error = errno;
    long verdict = SSL_get_verify_result(session->ssl);
    bool has_left = kind == SSL_ERROR_SYSCALL || kind == SSL_ERROR_ZERO_RETURN ||
                    ERR_GET_REASON(ERR_peek_error()) == SSL_R_UNEXPECTED_EOF_WHILE_READING;
    bool is_unverified = ERR_GET_REASON(ERR_peek_error()) == SSL_R_CERTIFICATE_VERIFY_FAILED;
    const char *reason = tls_take_error();
    if (has_left)
        reason = kind == SSL_ERROR_SYSCALL && error ? error_text(error) : "the peer closed";
    if (is_unverified)
        failure_set(failure, 0, "TLS handshake failed: certificate not accepted: %s",
                    X509_verify_cert_error_string(verdict));
    else
        failure_set(failure, 0, "TLS handshake failed: %s", reason);
    // OpenSSL reports a lack of memory under many different reasons, so errno decides.
    if (error == ENOMEM) {
        failure_out_of_memory(failure);
        return TLS_NO_MEMORY;
    }
    return has_left ? TLS_PEER_LEFT : TLS_FAILED;
}

static enum tls_step step(struct tls_session *session, struct failure *failure)
{
    tls_input_begin_turn(&session->input);
    if (session->input.handshake_records >= MAX_HANDSHAKE_RECORDS) {
        failure_set(failure, 0, "TLS handshake failed: it took more than %d records",
                    MAX_HANDSHAKE_RECORDS);
        return TLS_FAILED;
    }
    ERR_clear_error();
    errno = 0;
    int result = SSL_do_handshake(session->ssl);
    int kind = SSL_get_error(session->ssl, result);
    if (result != 1 && kind != SSL_ERROR_WANT_READ && kind != SSL_ERROR_WANT_WRITE)
        return explain(session, kind, failure);
    // OpenSSL ignores a reset while it sends tickets. recv then reports a FIN, which is not clean.
    if (errno == ECONNRESET)
        session->allows_bare_fin = false;
    // The error queue belongs to the thread. An entry left in it would fail another session's read.
    ERR_clear_error();
    if (result != 1)
        return kind == SSL_ERROR_WANT_READ ? TLS_WANTS_READ : TLS_WANTS_WRITE;
    session->has_sent_only_tickets = SSL_is_server(session->ssl) &&
                                     SSL_version(session->ssl) == TLS1_3_VERSION &&
                                     SSL_get_num_tickets(session->ssl) > 0;
    if (tls_records_begin(session) == 0)
        return TLS_DONE;
    failure_out_of_memory(failure);
    return TLS_NO_MEMORY;
}

enum tls_step tls_handshake(struct tls_session *session, struct failure *failure)
{
    if (pacing_begin_step(&session->pacing, tls_peer_side(session))) {
        session->awaited = step(session, failure);
        pacing_end_step(&session->pacing, tls_peer_side(session));
    }
    // The socket will not become readable for bytes that have left it, but it is writable.
    if (session->awaited == TLS_WANTS_READ && session->given_back)
        return TLS_WANTS_WRITE;
    return session->awaited;
}

nanoseconds tls_take_delay(struct tls_session *session)
{
    return pacing_take_delay(&session->pacing);
}

const char *tls_server_name(const struct tls_session *session)
{
    return session->server_name ? session->server_name : "";
}

struct bytes tls_protocol(const struct tls_session *session)
{
    const unsigned char *name;
    unsigned length;
    SSL_get0_alpn_selected(session->ssl, &name, &length);
    return (struct bytes){(const char *)name, length};
}

bool tls_was_resumed(const struct tls_session *session)
{
    return SSL_session_reused(session->ssl);
}

bool tls_is_offloaded(const struct tls_session *session)
{
    return session->is_offloaded;
}
