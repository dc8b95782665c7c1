#include "tls/state.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <openssl/err.h>

#include "spliced/base/socket.h"

// Forward secrecy and AEAD only. The kernel can take over each of these.
#define TLS12_CIPHERS "ECDHE+AESGCM+AES128:ECDHE+AESGCM:ECDHE+CHACHA20"
#define TLS13_CIPHERS "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"

const char *tls_take_error(void)
{
    unsigned long error = ERR_get_error();
    ERR_clear_error();
    if (ERR_SYSTEM_ERROR(error))
        return error_text(ERR_GET_REASON(error));
    const char *reason = ERR_reason_error_string(error);
    return reason ? reason : "no reason given";
}

bool tls_kernel_is_able(void)
{
    // If the tls module is present, the call fails only because the socket is not connected.
    AUTO_CLOSE int fd = socket_open(AF_INET);
    return fd >= 0 && (setsockopt(fd, IPPROTO_TCP, TCP_ULP, "tls", 4) == 0 || errno == ENOTCONN);
}

int tls_context_new(bool is_server, const struct tls_settings *settings, struct tls_loader *loader,
                    SSL_CTX **context, struct failure *failure)
{
    SSL_CTX *made = *context = SSL_CTX_new(is_server ? TLS_server_method() : TLS_client_method());
    if (!made || !SSL_CTX_set_min_proto_version(made, TLS1_2_VERSION) ||
        !SSL_CTX_set_ciphersuites(made, TLS13_CIPHERS) ||
        !SSL_CTX_set_cipher_list(made, TLS12_CIPHERS))
        return failure_set(failure, -ENOMEM, "cannot set up OpenSSL: %s", tls_take_error());
    SSL_CTX_set_options(made, SSL_OP_ENABLE_KTLS | SSL_OP_NO_RENEGOTIATION |
                                  SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_PRIORITIZE_CHACHA);
    SSL_CTX_set_mode(made, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    int result = settings->certificate ? tls_load_identity(made, settings, loader, failure) : 0;
    bool verifies = is_server ? settings->authorities != NULL : settings->verifies;
    // A CA file that the conf names must be valid, even if verification is off.
    if (result < 0 || !(verifies || settings->authorities))
        return result;
    if (verifies)
        SSL_CTX_set_verify(made, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    return tls_load_authorities(made, settings->authorities, loader, failure);
}
