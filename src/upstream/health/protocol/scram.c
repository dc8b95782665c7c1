#include "upstream/health/protocol/scram.h"

#include <stdio.h>

#include "upstream/health/protocol/message.h"

// The server chooses the count, and the main loop does the work. PostgreSQL's default is 4096.
#define MAX_ITERATIONS 100000

// PostgreSQL takes the user's name from the startup message, so SCRAM's stays empty.
#define FIRST_MESSAGE "n=,r=%s"

void scram_start(struct scram *scram, const char random[SCRAM_RANDOM_SIZE], struct text *out)
{
    AUTO_TEXT struct text nonce = {0};
    login_base64_encode((struct bytes){random, SCRAM_RANDOM_SIZE}, &nonce);
    snprintf(scram->nonce, sizeof(scram->nonce), "%s", text_string(&nonce));
    text_printf(out, "n,," FIRST_MESSAGE, scram->nonce);
    out->failed |= nonce.failed;
}

// Returns an empty value if the next attribute has another name.
static struct bytes take_attribute(struct bytes *message, const char *prefix)
{
    struct bytes attribute = message_take_until(message, ',');
    message_take(&attribute, message_starts_with(attribute, prefix) ? strlen(prefix) : SIZE_MAX);
    return attribute;
}

static bool fill_cache(struct scram_cache *cache, const char *password, struct bytes salt,
                       unsigned iterations)
{
    struct scram_cache wanted = {.iterations = iterations};
    if (!login_digest(LOGIN_SHA256, salt, (struct bytes){0}, wanted.salt_digest))
        return false;
    if (cache->iterations == iterations &&
        memcmp(cache->salt_digest, wanted.salt_digest, SHA256_SIZE) == 0)
        return true;
    if (!login_derive_key(string_bytes(password), salt, iterations, wanted.key))
        return false;
    *cache = wanted;
    return true;
}

static bool sign(struct scram *scram, const char *key, struct bytes transcript, char *proof)
{
    char client_key[SHA256_SIZE];
    char stored_key[SHA256_SIZE];
    char server_key[SHA256_SIZE];
    if (!login_hmac(key, string_bytes("Client Key"), client_key) ||
        !login_digest(LOGIN_SHA256, (struct bytes){client_key, SHA256_SIZE}, (struct bytes){0},
                      stored_key) ||
        !login_hmac(stored_key, transcript, proof) ||
        !login_hmac(key, string_bytes("Server Key"), server_key) ||
        !login_hmac(server_key, transcript, scram->server_signature))
        return false;
    for (size_t i = 0; i < SHA256_SIZE; i++)
        proof[i] = (char)(proof[i] ^ client_key[i]);
    return true;
}

const char *scram_answer(struct scram *scram, struct scram_cache *cache, const char *password,
                         struct bytes challenge, struct text *out)
{
    struct bytes rest = challenge;
    struct bytes nonce = take_attribute(&rest, "r=");
    AUTO_TEXT struct text salt = {0};
    bool has_salt = login_base64_decode(take_attribute(&rest, "s="), &salt) && salt.length;
    long iterations = message_decimal(take_attribute(&rest, "i="));
    if (!message_starts_with(nonce, scram->nonce) || !has_salt || iterations < 1)
        return "the server's SCRAM challenge is malformed";
    if (iterations > MAX_ITERATIONS)
        return "the server asks for over 100000 SCRAM iterations; set this user's password again "
               "with a lower scram_iterations";

    text_add(out, "c=biws,r="); // biws is "n,," in base64
    text_add_bytes(out, nonce.data, nonce.length);
    AUTO_TEXT struct text transcript = {0};
    text_printf(&transcript, FIRST_MESSAGE ",", scram->nonce);
    text_add_bytes(&transcript, challenge.data, challenge.length);
    text_add(&transcript, ",");
    text_add_bytes(&transcript, text_string(out), out->length);
    out->failed |= salt.failed || transcript.failed;
    char proof[SHA256_SIZE];
    if (!fill_cache(cache, password, text_bytes(&salt), (unsigned)iterations) ||
        !sign(scram, cache->key, text_bytes(&transcript), proof))
        return "OpenSSL cannot compute the SCRAM proof";
    text_add(out, ",p=");
    login_base64_encode((struct bytes){proof, sizeof(proof)}, out);
    return NULL;
}

bool scram_verify(const struct scram *scram, struct bytes message)
{
    AUTO_TEXT struct text signature = {0};
    return login_base64_decode(take_attribute(&message, "v="), &signature) &&
           signature.length == SHA256_SIZE &&
           memcmp(signature.data, scram->server_signature, SHA256_SIZE) == 0;
}
