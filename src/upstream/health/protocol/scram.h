// The client's side of SCRAM-SHA-256 (RFC 5802 and RFC 7677), without channel binding.
#pragma once

#include "spliced/tls/login_crypto.h"

#define SCRAM_RANDOM_SIZE 18

// Deriving the key takes milliseconds, and its inputs change only when the password is set again.
struct scram_cache {
    unsigned iterations; // 0 if it is empty
    char salt_digest[SHA256_SIZE];
    char key[SHA256_SIZE];
};

struct scram {
    char nonce[SCRAM_RANDOM_SIZE / 3 * 4 + 1];
    char server_signature[SHA256_SIZE];
};

// Adds the client's first message to `out`.
void scram_start(struct scram *scram, const char random[SCRAM_RANDOM_SIZE], struct text *out);

// Adds the answer to the server's first message. Returns NULL, or why there is no answer.
const char *scram_answer(struct scram *scram, struct scram_cache *cache, const char *password,
                         struct bytes challenge, struct text *out);

// Whether the server's last message proves that it knows the password.
bool scram_verify(const struct scram *scram, struct bytes message);
