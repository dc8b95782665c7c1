// Under TLS 1.3 our handshake ends before the server has checked our certificate. A refusal is an
// alert, which a later read finds. Acceptance has no message, but a ticket or data implies it.
#include "tls/state.h"

static bool is_about_certificate(int alert)
{
    switch (alert) {
    case SSL_AD_HANDSHAKE_FAILURE:
    case SSL_AD_BAD_CERTIFICATE:
    case SSL_AD_UNSUPPORTED_CERTIFICATE:
    case SSL_AD_CERTIFICATE_REVOKED:
    case SSL_AD_CERTIFICATE_EXPIRED:
    case SSL_AD_CERTIFICATE_UNKNOWN:
    case SSL_AD_UNKNOWN_CA:
    case SSL_AD_ACCESS_DENIED:
    case SSL_AD_DECRYPT_ERROR:
    case SSL_AD_CERTIFICATE_REQUIRED:
        return true;
    default:
        return false;
    }
}

// A client learns the peer's signature algorithms only from a request for its certificate.
static bool was_asked_for_certificate(const struct tls_session *session)
{
    return SSL_version(session->ssl) >= TLS1_3_VERSION &&
           SSL_get_sigalgs(session->ssl, -1, NULL, NULL, NULL, NULL, NULL) > 0;
}

static void on_event(const SSL *ssl, int event, int value)
{
    struct tls_session *session = SSL_get_app_data(ssl);
    uint8_t alert = (uint8_t)value; // the level is in the byte above
    if (event == SSL_CB_READ_ALERT && is_about_certificate(alert) &&
        was_asked_for_certificate(session))
        session->refusal_alert = alert;
}

void tls_refusals_watch(SSL_CTX *context)
{
    SSL_CTX_set_info_callback(context, on_event);
}

bool tls_may_yet_refuse(const struct tls_session *session)
{
    return was_asked_for_certificate(session) &&
           !SSL_SESSION_has_ticket(SSL_get_session(session->ssl));
}

const char *tls_refusal(const struct tls_session *session)
{
    // OpenSSL 3.0 has no text for this alert.
    if (session->refusal_alert == SSL_AD_CERTIFICATE_REQUIRED)
        return "certificate required";
    return session->refusal_alert ? SSL_alert_desc_string_long(session->refusal_alert) : NULL;
}
