#include "tls/state.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/sha.h>
#include <openssl/x509v3.h>

#include "spliced/wire/hello.h"

// One certificate of a listener, with its settings.
struct identity {
    struct identity *next;
    SSL_CTX *context;
    uint8_t digest[SHA256_DIGEST_LENGTH]; // of its certificate and authorities
    bool sends_tickets, allows_bare_fin;
    char *block_name;
    size_t alpn_length;
    uint8_t alpn_list[];
};

struct tls_server {
    struct identity *first, *last;
    struct map by_name; // owns its keys
    struct server_name_text lost_name;
};

struct tls_server *tls_server_new(void)
{
    return calloc(1, sizeof(struct tls_server));
}

void tls_server_free(struct tls_server *server)
{
    if (!server)
        return;
    while (server->first) {
        struct identity *identity = server->first;
        server->first = identity->next;
        SSL_CTX_free(identity->context);
        free(identity->block_name);
        free(identity);
    }
    for (size_t i = 0; i < server->by_name.capacity; i++)
        free((void *)server->by_name.slots[i].key);
    map_free(&server->by_name);
    free(server);
}

// A client matches a certificate's `*` against one label, but a route's `*` matches several. This
// lookup matches as a route does. Otherwise the default certificate would serve the deeper names,
// and they would reach the route without its client-ca= check.
static const struct identity *identity_for(const struct tls_server *server,
                                           struct server_name_text name)
{
    const struct identity *identity = map_get(&server->by_name, name.text);
    while (!identity && server_name_widen(&name))
        identity = map_get(&server->by_name, name.text);
    return identity ? identity : server->first;
}

// A session resumes only under the name that it was made for (RFC 6066, section 3).
static int bind_to_name(SSL *ssl, const struct identity *identity, const char *name)
{
    uint8_t input[sizeof(identity->digest) + sizeof(struct server_name_text)];
    uint8_t id[SHA256_DIGEST_LENGTH];
    size_t length = strlen(name);
    memcpy(input, identity->digest, sizeof(identity->digest));
    memcpy(input + sizeof(identity->digest), name, length + 1);
    bool is_set = SHA256(input, sizeof(identity->digest) + length, id) &&
                  SSL_set_session_id_context(ssl, id, sizeof(id));
    return is_set ? 0 : -ENOMEM;
}

// Runs before OpenSSL looks for a session to resume, so one that was made under a certificate
// without client-ca= cannot be carried over to one with it.
static int on_hello(SSL *ssl, int *alert, void *server)
{
    const unsigned char *extension = NULL;
    size_t length = 0;
    SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_server_name, &extension, &length);
    struct server_name_text name = server_name_normalize(
        hello_parse_server_name((struct bytes){(const char *)extension, length}));
    struct tls_session *session = SSL_get_app_data(ssl);
    // The second hello, after a retry request, must not move to another name.
    if (session->server_name)
        return SSL_CLIENT_HELLO_SUCCESS;
    session->server_name = strdup(name.text);
    const struct identity *identity = identity_for(server, name);
    session->block_name = strdup(identity->block_name);
    if (!session->server_name || !session->block_name || !SSL_set_SSL_CTX(ssl, identity->context) ||
        bind_to_name(ssl, identity, name.text) < 0) {
        *alert = SSL_AD_INTERNAL_ERROR;
        return SSL_CLIENT_HELLO_ERROR;
    }
    SSL_set_verify(ssl, SSL_CTX_get_verify_mode(identity->context), NULL);
    session->allows_bare_fin = identity->allows_bare_fin;
    if (!identity->sends_tickets) {
        SSL_set_options(ssl, SSL_OP_NO_TICKET);
        SSL_set_num_tickets(ssl, 0);
    }
    return SSL_CLIENT_HELLO_SUCCESS;
}

static int on_alpn(UNUSED SSL *ssl, const unsigned char **chosen, unsigned char *chosen_length,
                   const unsigned char *offered, unsigned offered_length, void *argument)
{
    const struct identity *identity = argument;
    struct bytes ours = {(const char *)identity->alpn_list, identity->alpn_length};
    for (struct bytes protocol; (protocol = alpn_list_next(&ours)).length;) {
        if (alpn_list_has((struct bytes){(const char *)offered, offered_length}, protocol)) {
            *chosen = (const unsigned char *)protocol.data;
            *chosen_length = (unsigned char)protocol.length;
            return SSL_TLSEXT_ERR_OK;
        }
    }
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

static int add_name(struct tls_server *server, const ASN1_STRING *written)
{
    AUTO_FREE char *word =
        strndup((const char *)ASN1_STRING_get0_data(written), (size_t)ASN1_STRING_length(written));
    struct server_name_text pattern;
    if (!word)
        return -ENOMEM;
    if (server_name_pattern_parse(word, &pattern) < 0)
        return 0;
    const struct identity *owner = map_get(&server->by_name, pattern.text);
    if (owner && owner != server->last)
        server->lost_name = pattern;
    if (owner)
        return 0;
    char *key = strdup(pattern.text);
    if (key && map_put(&server->by_name, key, server->last) == 0)
        return 0;
    free(key);
    return -ENOMEM;
}

static int add_names(struct tls_server *server, X509 *certificate)
{
    GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    bool has_dns_name = false;
    int result = 0;
    for (int i = 0; i < sk_GENERAL_NAME_num(names) && result == 0; i++) {
        const GENERAL_NAME *name = sk_GENERAL_NAME_value(names, i);
        has_dns_name |= name->type == GEN_DNS;
        result = name->type == GEN_DNS ? add_name(server, name->d.dNSName) : 0;
    }
    GENERAL_NAMES_free(names);
    const X509_NAME *subject = X509_get_subject_name(certificate);
    int common = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    if (has_dns_name || common < 0)
        return result;
    return add_name(server, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, common)));
}

static int digest_certificate(EVP_MD_CTX *sum, const X509 *certificate)
{
    uint8_t digest[EVP_MAX_MD_SIZE];
    unsigned length;
    bool is_added = X509_digest(certificate, EVP_sha256(), digest, &length) &&
                    EVP_DigestUpdate(sum, digest, length);
    return is_added ? 0 : -ENOMEM;
}

// A session resumes only under the same certificate and the same CAs. The CAs' names are also
// sent to clients, to help them choose a certificate.
static int bind_sessions(struct identity *identity)
{
    SSL_CTX *context = identity->context;
    EVP_MD_CTX *sum = EVP_MD_CTX_new();
    STACK_OF(X509) *authorities = X509_STORE_get1_all_certs(SSL_CTX_get_cert_store(context));
    bool is_whole = sum && authorities && EVP_DigestInit(sum, EVP_sha256()) &&
                    digest_certificate(sum, SSL_CTX_get0_certificate(context)) == 0;
    for (int i = 0; is_whole && i < sk_X509_num(authorities); i++)
        is_whole = digest_certificate(sum, sk_X509_value(authorities, i)) == 0 &&
                   SSL_CTX_add_client_CA(context, sk_X509_value(authorities, i));
    is_whole = is_whole && EVP_DigestFinal(sum, identity->digest, NULL);
    sk_X509_pop_free(authorities, X509_free);
    EVP_MD_CTX_free(sum);
    return is_whole ? 0 : -ENOMEM;
}

int tls_server_add(struct tls_server *server, const struct tls_settings *settings,
                   struct tls_loader *loader, struct failure *failure)
{
    struct identity *identity = calloc(1, sizeof(*identity) + settings->alpn_list.length);
    if (!identity)
        return failure_out_of_memory(failure);
    *(server->last ? &server->last->next : &server->first) = identity;
    server->last = identity;
    server->lost_name.text[0] = '\0';
    int result = tls_context_new(true, settings, loader, &identity->context, failure);
    if (result < 0)
        return result;
    SSL_CTX *context = identity->context;
    SSL_CTX_set_client_hello_cb(context, on_hello, server);
    tls_tickets_install(context);
    if (settings->alpn_list.length) {
        identity->alpn_length = settings->alpn_list.length;
        memcpy(identity->alpn_list, settings->alpn_list.data, identity->alpn_length);
        SSL_CTX_set_alpn_select_cb(context, on_alpn, identity);
    }
    identity->sends_tickets = settings->sends_tickets;
    identity->allows_bare_fin = settings->allows_bare_fin;
    identity->block_name = strdup(settings->block_name);
    if (!identity->block_name || bind_sessions(identity) < 0 ||
        add_names(server, SSL_CTX_get0_certificate(context)) < 0)
        return failure_out_of_memory(failure);
    return 0;
}

const char *tls_server_lost_name(const struct tls_server *server)
{
    return server->lost_name.text[0] ? server->lost_name.text : NULL;
}

const struct map *tls_server_patterns(const struct tls_server *server)
{
    return &server->by_name;
}

bool tls_server_verifies(const struct tls_server *server, const char *pattern)
{
    struct server_name_text name;
    memcpy(name.text, pattern, strlen(pattern) + 1);
    return SSL_CTX_get_verify_mode(identity_for(server, name)->context) != SSL_VERIFY_NONE;
}

struct tls_session *tls_accept(const struct tls_server *server, int fd)
{
    struct tls_session *session = tls_session_new(SSL_new(server->first->context), fd);
    if (session)
        SSL_set_accept_state(session->ssl);
    return session;
}

// A name that would be cut short, by its length or by a NUL, could pass for another.
static void copy_common_name(const X509 *certificate, struct proxy_tls *client)
{
    const X509_NAME *subject = X509_get_subject_name(certificate);
    int at = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    if (at < 0)
        return;
    unsigned char *name = NULL;
    int length =
        ASN1_STRING_to_UTF8(&name, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, at)));
    if (length > 0 && (size_t)length < sizeof(client->common_name) &&
        !memchr(name, '\0', (size_t)length))
        memcpy(client->common_name, name, (size_t)length);
    OPENSSL_free(name);
    ERR_clear_error();
}

// A ticket holds the certificate and its verdict, so a resumed session has them too.
void tls_describe_client(const struct tls_session *session, struct proxy_tls *client)
{
    const X509 *certificate = SSL_get0_peer_certificate(session->ssl);
    *client = (struct proxy_tls){
        .version = SSL_get_version(session->ssl),
        .is_verified = certificate && SSL_get_verify_result(session->ssl) == X509_V_OK,
        .was_resumed = tls_was_resumed(session),
    };
    if (client->is_verified)
        copy_common_name(certificate, client);
}
