#include "tls/quic_keys.h"

#include <errno.h>
#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <stdatomic.h>

#define SALT_LENGTH 20
#define SECRET_LENGTH 32

// RFC 9001, section 5.2, and RFC 9369, section 3.3.
static const struct version {
    const char *salt;
    const char *payload_label, *iv_label, *header_label;
} versions[] = {
    [QUIC_VERSION_1] = {"\x38\x76\x2c\xf7\xf5\x59\x34\xb3\x4d\x17"
                        "\x9a\xe6\xa4\xc8\x0c\xad\xcc\xbb\x7f\x0a",
                        "tls13 quic key", "tls13 quic iv", "tls13 quic hp"},
    [QUIC_VERSION_2] = {"\x0d\xed\xe3\xde\xf7\x00\xa6\xdb\x81\x93"
                        "\x81\xbe\x6e\x26\x9d\xcb\xf9\xbd\x2e\xd9",
                        "tls13 quicv2 key", "tls13 quicv2 iv", "tls13 quicv2 hp"},
};

// Looking an algorithm up takes a lock, and costs more than using it. So they are fetched once,
// and threads only read them.
static struct {
    EVP_CIPHER *ecb, *gcm;
    EVP_MAC_CTX *salted[ARRAY_LENGTH(versions)]; // HMAC-SHA256, with the version's salt as its key
} algorithms;

static EVP_MAC_CTX *new_salted_hmac(const struct version *version)
{
    EVP_MAC *hmac = EVP_MAC_fetch(NULL, "HMAC", NULL);
    EVP_MAC_CTX *context = hmac ? EVP_MAC_CTX_new(hmac) : NULL;
    EVP_MAC_free(hmac);
    OSSL_PARAM digest[] = {OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, "SHA256", 6),
                           OSSL_PARAM_END};
    if (context && EVP_MAC_init(context, (const uint8_t *)version->salt, SALT_LENGTH, digest))
        return context;
    EVP_MAC_CTX_free(context);
    return NULL;
}

static bool fetch_missing(void)
{
    if (!algorithms.ecb && !(algorithms.ecb = EVP_CIPHER_fetch(NULL, "AES-128-ECB", NULL)))
        return false;
    if (!algorithms.gcm && !(algorithms.gcm = EVP_CIPHER_fetch(NULL, "AES-128-GCM", NULL)))
        return false;
    for (size_t i = 0; i < ARRAY_LENGTH(versions); i++)
        if (!algorithms.salted[i] && !(algorithms.salted[i] = new_salted_hmac(&versions[i])))
            return false;
    return true;
}

// Not pthread_once, so that a failure for lack of memory is not final.
bool quic_keys_prepare(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static atomic_bool is_ready;
    if (is_ready)
        return true;
    pthread_mutex_lock(&lock);
    is_ready = fetch_missing();
    pthread_mutex_unlock(&lock);
    return is_ready;
}

// An error that stayed in the thread's queue would be blamed on its next TLS connection.
static int fail(int error)
{
    ERR_clear_error();
    return error;
}

static bool finish_hmac(EVP_MAC_CTX *hmac, struct bytes input, uint8_t out[SECRET_LENGTH])
{
    size_t length;
    return EVP_MAC_update(hmac, (const uint8_t *)input.data, input.length) &&
           EVP_MAC_final(hmac, out, &length, SECRET_LENGTH);
}

// HKDF-Expand-Label (RFC 8446, section 7.1), for an empty context and at most one block.
static bool expand(EVP_MAC_CTX *hmac, const uint8_t secret[SECRET_LENGTH], const char *label,
                   uint8_t *out, uint8_t length)
{
    uint8_t head[] = {0, length, (uint8_t)strlen(label)};
    uint8_t block[SECRET_LENGTH];
    if (!EVP_MAC_init(hmac, secret, SECRET_LENGTH, NULL) ||
        !EVP_MAC_update(hmac, head, sizeof(head)) ||
        !EVP_MAC_update(hmac, (const uint8_t *)label, strlen(label)) ||
        !finish_hmac(hmac, (struct bytes){"\0\1", 2}, block))
        return false;
    memcpy(out, block, length);
    return true;
}

int quic_keys_derive(struct quic_keys *keys, const struct quic_packet *packet)
{
    const struct version *version = &versions[packet->version];
    EVP_MAC_CTX *hmac = EVP_MAC_CTX_dup(algorithms.salted[packet->version]);
    uint8_t initial[SECRET_LENGTH], client[SECRET_LENGTH];
    bool is_done =
        hmac && finish_hmac(hmac, packet->destination_id, initial) &&
        expand(hmac, initial, "tls13 client in", client, sizeof(client)) &&
        expand(hmac, client, version->payload_label, keys->payload, sizeof(keys->payload)) &&
        expand(hmac, client, version->iv_label, keys->iv, sizeof(keys->iv)) &&
        expand(hmac, client, version->header_label, keys->header, sizeof(keys->header));
    EVP_MAC_CTX_free(hmac);
    return is_done ? 0 : fail(-ENOMEM);
}

// The parts of a header that header protection hides.
struct unmasked {
    uint8_t first_byte;
    uint8_t number[QUIC_LONGEST_NUMBER];
    size_t number_length;
};

static bool unmask(EVP_CIPHER_CTX *cipher, const struct quic_keys *keys,
                   const struct quic_packet *packet, struct unmasked *out)
{
    const uint8_t *encrypted = (const uint8_t *)packet->encrypted.data;
    uint8_t mask[2 * QUIC_SAMPLE_LENGTH]; // OpenSSL asks for a spare block
    int length;
    if (!EVP_EncryptInit_ex2(cipher, algorithms.ecb, keys->header, NULL, NULL) ||
        !EVP_EncryptUpdate(cipher, mask, &length, encrypted + QUIC_LONGEST_NUMBER,
                           QUIC_SAMPLE_LENGTH))
        return false;
    out->first_byte = (uint8_t)packet->header.data[0] ^ (mask[0] & 0x0f);
    out->number_length = (size_t)(out->first_byte & 3) + 1;
    for (size_t i = 0; i < out->number_length; i++)
        out->number[i] = encrypted[i] ^ mask[1 + i];
    return true;
}

static bool authenticate(EVP_CIPHER_CTX *cipher, const void *bytes, size_t length)
{
    int taken;
    return EVP_DecryptUpdate(cipher, NULL, &taken, bytes, (int)length);
}

static int decrypt(EVP_CIPHER_CTX *cipher, const struct quic_keys *keys,
                   const struct quic_packet *packet, uint8_t *out)
{
    struct unmasked header;
    if (!unmask(cipher, keys, packet, &header))
        return -ENOMEM;
    // Until a packet is acknowledged, a client sends its numbers in full (RFC 9000, section 17.1).
    uint8_t nonce[sizeof(keys->iv)];
    memcpy(nonce, keys->iv, sizeof(nonce));
    for (size_t i = 0; i < header.number_length; i++)
        nonce[sizeof(nonce) - header.number_length + i] ^= header.number[i];

    const uint8_t *payload = (const uint8_t *)packet->encrypted.data + header.number_length;
    int length = (int)(packet->encrypted.length - header.number_length - QUIC_TAG_LENGTH);
    uint8_t tag[QUIC_TAG_LENGTH];
    memcpy(tag, payload + length, sizeof(tag));
    int written;
    if (!EVP_DecryptInit_ex2(cipher, algorithms.gcm, keys->payload, nonce, NULL) ||
        !authenticate(cipher, &header.first_byte, 1) ||
        !authenticate(cipher, packet->header.data + 1, packet->header.length - 1) ||
        !authenticate(cipher, header.number, header.number_length) ||
        !EVP_DecryptUpdate(cipher, out, &written, payload, length) ||
        EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, sizeof(tag), tag) <= 0)
        return -ENOMEM;
    return EVP_DecryptFinal_ex(cipher, out + length, &written) > 0 ? length : -EBADMSG;
}

int quic_keys_decrypt(const struct quic_keys *keys, const struct quic_packet *packet, uint8_t *out)
{
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    int result = cipher ? decrypt(cipher, keys, packet, out) : -ENOMEM;
    EVP_CIPHER_CTX_free(cipher);
    return result < 0 ? fail(result) : result;
}
