#include "tls.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <signal.h>

static SSL_CTX *context;

void tls_init(bool is_bulk)
{
    signal(SIGPIPE, SIG_IGN);
    context = SSL_CTX_new(TLS_client_method());
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") ||
        !SSL_CTX_set1_groups_list(context, "X25519"))
        errx(1, "cannot set up OpenSSL");
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE);
    SSL_CTX_set_read_ahead(context, 1);
    if (is_bulk)
        SSL_CTX_set_default_read_buffer_len(context, 256 * KIB);
}

SSL *tls_open(int fd)
{
    if (!context)
        return NULL;
    // Not SSL_set_fd, which has the kernel look for its TLS module.
    SSL *session = SSL_new(context);
    BIO *bio = BIO_new(BIO_s_socket());
    if (!session || !bio || fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
        errx(1, "cannot start a TLS session");
    BIO_set_fd(bio, fd, BIO_NOCLOSE);
    SSL_set_bio(session, bio, bio);
    SSL_set_connect_state(session);
    return session;
}

static ssize_t set_errno(int kind)
{
    if (kind == SSL_ERROR_SSL) {
        const char *reason = ERR_reason_error_string(ERR_get_error());
        errx(1, "TLS failed: %s", reason ? reason : "no reason given");
    }
    if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE)
        errno = EAGAIN;
    else if (kind == SSL_ERROR_ZERO_RETURN)
        errno = 0;
    return -1;
}

ssize_t tls_receive(SSL *session, uint8_t *bytes, size_t max)
{
    int length = SSL_read(session, bytes, (int)max);
    return length > 0 ? length : set_errno(SSL_get_error(session, length));
}

ssize_t tls_send(SSL *session, const uint8_t *bytes, size_t length)
{
    int sent = SSL_write(session, bytes, (int)length);
    if (sent > 0)
        return sent;
    int kind = SSL_get_error(session, sent);
    return kind == SSL_ERROR_WANT_READ ? 0 : set_errno(kind);
}

void tls_close(SSL *session)
{
    if (session)
        SSL_shutdown(session);
    SSL_free(session);
}
