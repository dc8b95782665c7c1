// The certificates and keys in a file, in whichever common form it has: PEM, DER, PKCS#7 or
// PKCS#12.
#pragma once

#include <openssl/x509.h>

#include "spliced/tls/context.h"

// Unusable things that a file may hold. A later entry makes a better explanation than an earlier
// one.
enum key_file_extra {
    EXTRA_NOTHING,
    EXTRA_DISABLED_BLOCK,
    EXTRA_REVOCATION_LIST,
    EXTRA_PUBLIC_KEY,
    EXTRA_REQUEST,
    EXTRA_SSH_KEY,
    EXTRA_DAMAGED_KEY,
    EXTRA_LOCKED_KEY,
    EXTRA_LOCKED_PKCS12,
    EXTRA_OLD_PKCS12,
    EXTRA_JAVA_KEYSTORE,
};

// Starts zeroed.
struct key_file {
    STACK_OF(X509) * certificates; // in the file's order
    EVP_PKEY **keys;
    size_t key_count;
    enum key_file_extra extra; // the highest that was found
};

enum key_file_role {
    KEY_FILE_CERTIFICATE,
    KEY_FILE_KEY,
    KEY_FILE_AUTHORITIES,
};

// Fails if the file cannot be read, or if a certificate that the role needs is damaged.
int key_file_read(const char *path, enum key_file_role role, struct tls_loader *loader,
                  struct key_file *file, struct failure *failure);
void key_file_free(struct key_file *file);

// Words that explain why a certificate or a key may be missing.
const char *key_file_explain(const struct key_file *file);

#define AUTO_KEY_FILE __attribute__((cleanup(key_file_free)))
