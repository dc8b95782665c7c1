// The handshake runs on the socket itself, since only there can OpenSSL hand keys to the kernel.
#include "spliced/tls/state.h"

#include <errno.h>
#include <openssl/err.h>

struct tls_session *tls_session_new(SSL *ssl, int fd)
{
    struct tls_session *session = ssl ? calloc(1, sizeof(*session)) : NULL;
    if (!session || !SSL_set_fd(ssl, fd) || !SSL_set_app_data(ssl, session)) {
        SSL_free(ssl);
        free(session);
        ERR_clear_error();
        return NULL;
    }
    session->ssl = ssl;
    session->fd = fd;
    return session;
}

void tls_session_free(struct tls_session *session)
{
    if (!session)
        return;
    SSL_free(session->ssl);
    tls_records_end(session);
    tls_client_drop(session->client);
    free(session->server_name);
    free(session->resume_key);
    free(session);
}

bool tls_peer_has_expired(SSL_SESSION *resumable)
{
    const X509 *certificate = SSL_SESSION_get0_peer(resumable);
    return certificate && X509_cmp_current_time(X509_get0_notAfter(certificate)) <= 0;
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
    // OpenSSL has many reasons that stand for this.
    if (error == ENOMEM) {
        failure_out_of_memory(failure);
        return TLS_NO_MEMORY;
    }
    return has_left ? TLS_PEER_LEFT : TLS_FAILED;
}

enum tls_step tls_handshake(struct tls_session *session, struct failure *failure)
{
    ERR_clear_error();
    errno = 0;
    int result = SSL_do_handshake(session->ssl);
    int kind = SSL_get_error(session->ssl, result);
    if (result != 1 && kind != SSL_ERROR_WANT_READ && kind != SSL_ERROR_WANT_WRITE)
        return explain(session, kind, failure);
    // The queue is the thread's: what a good step leaves in it would fail another session's read.
    ERR_clear_error();
    if (result != 1)
        return kind == SSL_ERROR_WANT_READ ? TLS_WANTS_READ : TLS_WANTS_WRITE;
    if (tls_records_begin(session))
        return TLS_DONE;
    failure_out_of_memory(failure);
    return TLS_NO_MEMORY;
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
