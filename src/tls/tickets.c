// Ticket keys belong to the process, not to a conf. A stolen key exposes the sessions that were
// resumed with it. So each key encrypts new tickets for one hour, and decrypts for one more.
#include "tls/state.h"

#include <errno.h>
#include <openssl/core_names.h>
#include <openssl/rand.h>

#include "spliced/wire/state/codec.h"

#define KEY_LIFE HOUR

struct ticket_key {
    uint8_t name[16], cipher[32], mac[32];
    nanoseconds made_at; // 0 if there is none
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ticket_key keys[2]; // the newest first

// A NULL name finds the key for new tickets. Returns the key's index, or -ENOENT.
static int find_key(const uint8_t *name, struct ticket_key *key)
{
    nanoseconds now = clock_now();
    int found = -ENOENT;
    pthread_mutex_lock(&lock);
    if ((!keys[0].made_at || now - keys[0].made_at > KEY_LIFE) &&
        RAND_priv_bytes((uint8_t *)key, sizeof(*key)) == 1) {
        key->made_at = now;
        keys[1] = keys[0];
        keys[0] = *key;
    }
    for (int i = 1; i >= 0; i--) {
        if (keys[i].made_at && now - keys[i].made_at < 2 * KEY_LIFE &&
            (!name || memcmp(name, keys[i].name, sizeof(keys[i].name)) == 0)) {
            *key = keys[i];
            found = i;
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}

static int on_ticket(SSL *ssl, unsigned char *name, unsigned char *iv, EVP_CIPHER_CTX *cipher,
                     EVP_MAC_CTX *mac, int is_encrypting)
{
    struct ticket_key key;
    int index = find_key(is_encrypting ? NULL : name, &key);
    if (index < 0)
        return 0;
    if (is_encrypting)
        memcpy(name, key.name, sizeof(key.name));
    OSSL_PARAM digest[] = {OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, "SHA256", 6),
                           OSSL_PARAM_END};
    bool is_set =
        (!is_encrypting || RAND_bytes(iv, 16) == 1) &&
        EVP_CipherInit_ex(cipher, EVP_aes_256_cbc(), NULL, key.cipher, iv, is_encrypting) &&
        EVP_MAC_init(mac, key.mac, sizeof(key.mac), digest);
    OPENSSL_cleanse(&key, sizeof(key));
    if (!is_set)
        return -1;
    // Returning 2 makes OpenSSL issue a new ticket. A TLS 1.3 client uses each ticket only once.
    return !is_encrypting && (index > 0 || SSL_version(ssl) == TLS1_3_VERSION) ? 2 : 1;
}

static SSL_TICKET_RETURN on_opened(UNUSED SSL *ssl, SSL_SESSION *resumable,
                                   UNUSED const unsigned char *name, UNUSED size_t name_length,
                                   SSL_TICKET_STATUS status, UNUSED void *argument)
{
    bool is_open = status == SSL_TICKET_SUCCESS || status == SSL_TICKET_SUCCESS_RENEW;
    if (!is_open || tls_peer_has_expired(resumable))
        return SSL_TICKET_RETURN_IGNORE_RENEW;
    return status == SSL_TICKET_SUCCESS ? SSL_TICKET_RETURN_USE : SSL_TICKET_RETURN_USE_RENEW;
}

// A TLS 1.2 client without tickets resumes from OpenSSL's cache, which looks only at the timeout.
static int on_cached(UNUSED SSL *ssl, SSL_SESSION *resumable)
{
    const X509 *certificate = SSL_SESSION_get0_peer(resumable);
    int days, seconds;
    if (certificate && ASN1_TIME_diff(&days, &seconds, NULL, X509_get0_notAfter(certificate)) &&
        days == 0 && seconds <= SSL_SESSION_get_timeout(resumable))
        SSL_SESSION_set_timeout(resumable, MAX(seconds - 1, 0));
    return 0;
}

void tls_tickets_install(SSL_CTX *context)
{
    SSL_CTX_sess_set_new_cb(context, on_cached);
    SSL_CTX_set_session_ticket_cb(context, NULL, on_opened, NULL);
    SSL_CTX_set_tlsext_ticket_key_evp_cb(context, on_ticket);
    SSL_CTX_set_timeout(context, KEY_LIFE / SECOND);
    SSL_CTX_set_num_tickets(context, 1);
}

void tls_tickets_codec(struct state_codec *codec)
{
    static const char *const groups[] = {"newest", "older"};
    const size_t size = offsetof(struct ticket_key, made_at);
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++) {
        struct bytes secret = {(const char *)&keys[i], keys[i].made_at ? size : 0};
        codec->group = groups[i];
        codec_bytes(codec, "key", &secret);
        if (secret.length != size)
            continue;
        memmove(&keys[i], secret.data, size);
        codec_time(codec, "made_at", &keys[i].made_at);
    }
    codec->group = NULL;
    pthread_mutex_unlock(&lock);
}
