#include "tls/state.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdatomic.h>

// Servers that share a slot replace each other's session, and then need a full handshake.
#define RESUME_SLOTS 256

struct tls_client {
    _Atomic unsigned references;
    SSL_CTX *context;
    bool allows_bare_fin;
    char *block_name;
    pthread_mutex_t lock;
    struct resume_slot {
        char *key;
        SSL_SESSION *session;
    } slots[RESUME_SLOTS];
};

static struct resume_slot *slot_for(struct tls_client *client, const char *key)
{
    return &client->slots[hash_bytes(key, strlen(key), 0) % RESUME_SLOTS];
}

static int on_new_session(SSL *ssl, SSL_SESSION *granted)
{
    const struct tls_session *session = SSL_get_app_data(ssl);
    if (!session->resume_key)
        return 0;
    // Keep a copy, because OpenSSL invalidates the original when a connection ends without
    // close_notify.
    struct resume_slot fresh = {strdup(session->resume_key), SSL_SESSION_dup(granted)};
    struct resume_slot *slot = slot_for(session->client, session->resume_key);
    pthread_mutex_lock(&session->client->lock);
    struct resume_slot old = *slot;
    *slot = fresh;
    pthread_mutex_unlock(&session->client->lock);
    free(old.key);
    SSL_SESSION_free(old.session);
    return 0;
}

static void offer_session(struct tls_session *session)
{
    const struct resume_slot *slot = slot_for(session->client, session->resume_key);
    pthread_mutex_lock(&session->client->lock);
    bool is_ours = slot->key && slot->session && strcmp(slot->key, session->resume_key) == 0;
    SSL_SESSION *copy = is_ours ? SSL_SESSION_dup(slot->session) : NULL;
    pthread_mutex_unlock(&session->client->lock);
    if (copy && !tls_peer_has_expired(copy))
        SSL_set_session(session->ssl, copy);
    SSL_SESSION_free(copy);
}

static int copy_settings(struct tls_client *client, const struct tls_settings *settings)
{
    client->allows_bare_fin = settings->allows_bare_fin;
    if (settings->block_name && !(client->block_name = strdup(settings->block_name)))
        return -ENOMEM;
    struct bytes list = settings->alpn_list;
    int failed =
        SSL_CTX_set_alpn_protos(client->context, (const uint8_t *)list.data, (unsigned)list.length);
    return failed ? -ENOMEM : 0;
}

int tls_client_new(const struct tls_settings *settings, struct tls_loader *loader,
                   struct tls_client **client, struct failure *failure)
{
    struct tls_client *made = calloc(1, sizeof(*made));
    if (!made)
        return failure_out_of_memory(failure);
    made->references = 1;
    pthread_mutex_init(&made->lock, NULL);
    int result = tls_context_new(false, settings, loader, &made->context, failure);
    if (result == 0 && copy_settings(made, settings) < 0)
        result = failure_out_of_memory(failure);
    if (result < 0) {
        tls_client_drop(made);
        return result;
    }
    SSL_CTX_set_session_cache_mode(made->context,
                                   SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
    SSL_CTX_sess_set_new_cb(made->context, on_new_session);
    tls_refusals_watch(made->context);
    *client = made;
    return 0;
}

struct tls_client *tls_client_hold(struct tls_client *client)
{
    if (client)
        client->references++;
    return client;
}

void tls_client_drop(struct tls_client *client)
{
    if (!client || --client->references > 0)
        return;
    for (size_t i = 0; i < RESUME_SLOTS; i++) {
        free(client->slots[i].key);
        SSL_SESSION_free(client->slots[i].session);
    }
    SSL_CTX_free(client->context);
    free(client->block_name);
    pthread_mutex_destroy(&client->lock);
    free(client);
}

// An IP is checked against the certificate, but never sent as a server name.
static int set_peer_name(SSL *ssl, const char *name)
{
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), name) == 1)
        return 0;
    struct server_name_text host = server_name_normalize((struct bytes){name, strlen(name)});
    SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    // An empty name would switch the check off.
    bool is_set = host.text[0] && X509_VERIFY_PARAM_set1_host(SSL_get0_param(ssl), host.text, 0) &&
                  SSL_set_tlsext_host_name(ssl, host.text);
    return is_set ? 0 : -EINVAL;
}

static int offer_protocol(SSL *ssl, struct bytes protocol)
{
    if (protocol.length == 0)
        return 0;
    uint8_t list[256] = {(uint8_t)protocol.length};
    memcpy(list + 1, protocol.data, list[0]);
    return SSL_set_alpn_protos(ssl, list, list[0] + 1U) == 0 ? 0 : -ENOMEM;
}

struct tls_session *tls_connect(struct tls_client *client, const struct tls_peer *peer, int fd)
{
    struct tls_session *session = tls_session_new(SSL_new(client->context), fd);
    if (!session)
        return NULL;
    session->client = tls_client_hold(client);
    SSL_set_connect_state(session->ssl);
    session->server_name = strdup(peer->name);
    session->allows_bare_fin = client->allows_bare_fin;
    session->block_name = client->block_name ? strdup(client->block_name) : NULL;
    if (!session->server_name || (client->block_name && !session->block_name) ||
        set_peer_name(session->ssl, peer->name) < 0 ||
        offer_protocol(session->ssl, peer->alpn) < 0) {
        ERR_clear_error();
        tls_session_free(session);
        return NULL;
    }
    // A resumed session skips verification, so it must have been verified for the same name.
    if (peer->resume_key &&
        asprintf(&session->resume_key, "%s %s", peer->resume_key, peer->name) < 0)
        session->resume_key = NULL;
    if (session->resume_key)
        offer_session(session);
    return session;
}
