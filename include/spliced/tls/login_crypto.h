// The cryptography that database logins need. Each function returns false if OpenSSL fails.
#pragma once

#include "spliced/base/failure.h"
#include "spliced/base/text.h"

#define MD5_SIZE 16
#define SHA1_SIZE 20
#define SHA256_SIZE 32

enum login_digest {
    LOGIN_MD5,
    LOGIN_SHA1,
    LOGIN_SHA256,
};

// Must have returned 0 before any other function is called. Fails in a build without OpenSSL.
int login_crypto_prepare(struct failure *failure);

// The digest of `first` followed by `second`.
bool login_digest(enum login_digest kind, struct bytes first, struct bytes second, char *out);

// HMAC and PBKDF2, both with SHA-256.
bool login_hmac(const char key[SHA256_SIZE], struct bytes message, char out[SHA256_SIZE]);
bool login_derive_key(struct bytes password, struct bytes salt, unsigned iterations,
                      char out[SHA256_SIZE]);

// RSA with OAEP padding, under a public key in PEM.
bool login_encrypt(struct bytes public_key, struct bytes message, struct text *out);

// These add to `out`. Decoding also fails if the input is not base64.
void login_base64_encode(struct bytes bytes, struct text *out);
bool login_base64_decode(struct bytes base64, struct text *out);
