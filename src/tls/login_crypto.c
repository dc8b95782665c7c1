#include "spliced/tls/login_crypto.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/pem.h>
#include <openssl/rsa.h>

#define MAX_RSA_SIZE 1024

// A stale entry in OpenSSL's error queue would be blamed on this thread's next TLS call.
static bool clear_errors(bool has_succeeded)
{
    if (!has_succeeded)
        ERR_clear_error();
    return has_succeeded;
}

int login_crypto_prepare(struct failure *failure)
{
    // The first use makes OpenSSL read its files, which a sandbox may hide later.
    char digest[SHA256_SIZE];
    if (!login_digest(LOGIN_SHA256, (struct bytes){0}, (struct bytes){0}, digest))
        return failure_set(failure, -ENOTSUP, "this check's password= needs SHA-256 from OpenSSL");
    return 0;
}

bool login_digest(enum login_digest kind, struct bytes first, struct bytes second, char *out)
{
    const EVP_MD *digests[] = {
        [LOGIN_MD5] = EVP_md5(), [LOGIN_SHA1] = EVP_sha1(), [LOGIN_SHA256] = EVP_sha256()};
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool is_done = context && EVP_DigestInit_ex(context, digests[kind], NULL) &&
                   EVP_DigestUpdate(context, first.data, first.length) &&
                   EVP_DigestUpdate(context, second.data, second.length) &&
                   EVP_DigestFinal_ex(context, (uint8_t *)out, NULL);
    EVP_MD_CTX_free(context);
    return clear_errors(is_done);
}

bool login_hmac(const char key[SHA256_SIZE], struct bytes message, char out[SHA256_SIZE])
{
    return clear_errors(HMAC(EVP_sha256(), key, SHA256_SIZE, (const uint8_t *)message.data,
                             message.length, (uint8_t *)out, NULL) != NULL);
}

bool login_derive_key(struct bytes password, struct bytes salt, unsigned iterations,
                      char out[SHA256_SIZE])
{
    return clear_errors(PKCS5_PBKDF2_HMAC(password.data, (int)password.length,
                                          (const uint8_t *)salt.data, (int)salt.length,
                                          (int)iterations, EVP_sha256(), SHA256_SIZE,
                                          (uint8_t *)out) == 1);
}

// Without this, a PEM header that claims encryption makes OpenSSL prompt on the terminal.
// NOLINTNEXTLINE(readability-non-const-parameter)
static int refuse_passphrase(UNUSED char *out, UNUSED int size, UNUSED int writes,
                             UNUSED void *data)
{
    return -1;
}

bool login_encrypt(struct bytes public_key, struct bytes message, struct text *out)
{
    uint8_t encrypted[MAX_RSA_SIZE];
    size_t length = sizeof(encrypted);
    BIO *pem = BIO_new_mem_buf(public_key.data, (int)public_key.length);
    EVP_PKEY *key = pem ? PEM_read_bio_PUBKEY(pem, NULL, refuse_passphrase, NULL) : NULL;
    bool is_usable = key && EVP_PKEY_is_a(key, "RSA") && EVP_PKEY_get_size(key) <= MAX_RSA_SIZE;
    EVP_PKEY_CTX *context = is_usable ? EVP_PKEY_CTX_new(key, NULL) : NULL;
    bool is_done = context && EVP_PKEY_encrypt_init(context) > 0 &&
                   EVP_PKEY_CTX_set_rsa_padding(context, RSA_PKCS1_OAEP_PADDING) > 0 &&
                   EVP_PKEY_encrypt(context, encrypted, &length, (const uint8_t *)message.data,
                                    message.length) > 0;
    if (is_done)
        text_add_bytes(out, encrypted, length);
    EVP_PKEY_CTX_free(context);
    EVP_PKEY_free(key);
    BIO_free(pem);
    return clear_errors(is_done);
}

void login_base64_encode(struct bytes bytes, struct text *out)
{
    for (size_t i = 0; i < bytes.length; i += 3) {
        uint8_t group[5];
        EVP_EncodeBlock(group, (const uint8_t *)bytes.data + i, (int)MIN(bytes.length - i, 3));
        text_add_bytes(out, group, 4);
    }
}

bool login_base64_decode(struct bytes base64, struct text *out)
{
    if (base64.length % 4 != 0)
        return false;
    for (size_t i = 0; i < base64.length; i += 4) {
        const uint8_t *group = (const uint8_t *)base64.data + i;
        uint8_t decoded[3];
        if (EVP_DecodeBlock(decoded, group, 4) <= 0)
            return false;
        text_add_bytes(out, decoded, 3U - (group[2] == '=') - (group[3] == '='));
    }
    return true;
}
