// Gives a context its own certificate and key, and the authorities that it trusts.
#include "tls/state.h"

#include <errno.h>
#include <openssl/err.h>

#include "tls/key_file.h"

#define SYSTEM_STORE "" // no path is empty

static int lacks_certificate(const char *path, const struct key_file *file, struct failure *failure)
{
    return failure_set(failure, -EINVAL, "%s holds no usable certificate: %s", path,
                       key_file_explain(file));
}

static int lacks_key(const struct tls_settings *settings, const struct key_file *file,
                     struct failure *failure)
{
    bool is_elsewhere = !settings->key && file->extra < EXTRA_SSH_KEY;
    return failure_set(failure, -EINVAL, "%s holds no usable private key: %s%s",
                       settings->key ? settings->key : settings->certificate,
                       key_file_explain(file),
                       is_elsewhere ? "; name the key's file with key=" : "");
}

static bool has_signed_another(const STACK_OF(X509) * certificates, EVP_PKEY *key)
{
    for (int i = 0; i < sk_X509_num(certificates); i++) {
        X509 *other = sk_X509_value(certificates, i);
        if (X509_check_private_key(other, key) != 1 && X509_verify(other, key) == 1)
            return true;
    }
    return false;
}

// Removes and returns the first certificate that matches one of the keys. A CA further down the
// chain is skipped: its key was given by mistake, and no client would accept that certificate.
static X509 *take_own(STACK_OF(X509) * certificates, const struct key_file *keys, EVP_PKEY **key)
{
    for (int i = 0; i < sk_X509_num(certificates); i++) {
        for (size_t k = 0; k < keys->key_count; k++) {
            *key = keys->keys[k];
            if (X509_check_private_key(sk_X509_value(certificates, i), *key) == 1 &&
                (i == 0 || !has_signed_another(certificates, *key)))
                return sk_X509_delete(certificates, i);
        }
    }
    return NULL;
}

static int find_issuer(const STACK_OF(X509) * certificates, int from, const X509 *of)
{
    for (int i = from; i < sk_X509_num(certificates); i++)
        if (X509_NAME_cmp(X509_get_issuer_name(of),
                          X509_get_subject_name(sk_X509_value(certificates, i))) == 0)
            return i;
    return -1;
}

// Under TLS 1.2, each certificate must be followed by its issuer. Unrelated ones stay at the end.
static void sort_chain(const X509 *own, STACK_OF(X509) * chain)
{
    for (int i = sk_X509_num(chain) - 1; i >= 0; i--)
        if (X509_cmp(own, sk_X509_value(chain, i)) == 0)
            X509_free(sk_X509_delete(chain, i));
    const X509 *last = own;
    for (int at = 0, found; (found = find_issuer(chain, at, last)) >= 0; at++) {
        X509 *issuer = sk_X509_value(chain, found);
        (void)sk_X509_set(chain, found, sk_X509_value(chain, at));
        last = sk_X509_set(chain, at, issuer);
    }
}

static int note_all(struct tls_loader *loader, const char *path, const STACK_OF(X509) * list)
{
    for (int i = 0; i < sk_X509_num(list); i++)
        if (tls_loader_note(loader, path, sk_X509_value(list, i)) < 0)
            return -ENOMEM;
    return 0;
}

static int use_identity(SSL_CTX *context, const struct tls_settings *settings,
                        struct tls_loader *loader, STACK_OF(X509) * chain,
                        const struct key_file *keys, struct failure *failure)
{
    const char *path = settings->certificate;
    EVP_PKEY *key = NULL;
    X509 *own = take_own(chain, keys, &key);
    ERR_clear_error();
    if (!own)
        return failure_set(failure, -EINVAL, "the key %s does not match the certificate %s",
                           settings->key ? settings->key : path, path);
    sort_chain(own, chain);
    int result = 0;
    if (SSL_CTX_use_certificate(context, own) != 1 || SSL_CTX_use_PrivateKey(context, key) != 1 ||
        SSL_CTX_set1_chain(context, chain) != 1)
        result = failure_set(failure, -EINVAL, "%s holds no usable certificate: %s", path,
                             tls_take_error());
    else if (tls_loader_note(loader, path, own) < 0 || note_all(loader, path, chain) < 0)
        result = failure_out_of_memory(failure);
    X509_free(own);
    return result;
}

int tls_load_identity(SSL_CTX *context, const struct tls_settings *settings,
                      struct tls_loader *loader, struct failure *failure)
{
    AUTO_KEY_FILE struct key_file file = {0};
    AUTO_KEY_FILE struct key_file separate = {0};
    int result = key_file_read(settings->certificate, KEY_FILE_CERTIFICATE, loader, &file, failure);
    if (result == 0 && settings->key)
        result = key_file_read(settings->key, KEY_FILE_KEY, loader, &separate, failure);
    if (result < 0)
        return result;
    const struct key_file *keys = settings->key ? &separate : &file;
    if (sk_X509_num(file.certificates) == 0)
        return lacks_certificate(settings->certificate, &file, failure);
    if (keys->key_count == 0)
        return lacks_key(settings, keys, failure);
    return use_identity(context, settings, loader, file.certificates, keys, failure);
}

static bool lacks_a_root(const STACK_OF(X509) * authorities)
{
    for (int i = 0; i < sk_X509_num(authorities); i++) {
        const X509 *certificate = sk_X509_value(authorities, i);
        // Search from its own index first, so that a root finds itself at once.
        if (find_issuer(authorities, i, certificate) < 0 &&
            find_issuer(authorities, 0, certificate) < 0)
            return true;
    }
    return false;
}

static int load_store(const char *path, X509_STORE *store, struct tls_loader *loader,
                      struct failure *failure)
{
    if (!*path)
        return X509_STORE_set_default_paths(store) == 1 ? 0 : failure_out_of_memory(failure);
    AUTO_KEY_FILE struct key_file file = {0};
    int result = key_file_read(path, KEY_FILE_AUTHORITIES, loader, &file, failure);
    if (result < 0)
        return result;
    if (sk_X509_num(file.certificates) == 0) {
        result = lacks_certificate(path, &file, failure);
        if (file.extra != EXTRA_REVOCATION_LIST)
            return result;
        tls_loader_warn(loader, "%s", failure->message);
    }
    for (int i = 0; i < sk_X509_num(file.certificates); i++)
        if (!X509_STORE_add_cert(store, sk_X509_value(file.certificates, i)))
            return failure_out_of_memory(failure);
    // Allow partial chains only if needed, because they bypass the constraints that a root sets.
    if (lacks_a_root(file.certificates))
        X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
    return note_all(loader, path, file.certificates) == 0 ? 0 : failure_out_of_memory(failure);
}

int tls_load_authorities(SSL_CTX *context, const char *path, struct tls_loader *loader,
                         struct failure *failure)
{
    path = path ? path : SYSTEM_STORE;
    X509_STORE *store = map_get(&loader->stores, path);
    if (!store) {
        store = X509_STORE_new();
        int result =
            store ? load_store(path, store, loader, failure) : failure_out_of_memory(failure);
        if (result == 0 && map_put(&loader->stores, path, store) < 0)
            result = failure_out_of_memory(failure);
        if (result < 0) {
            X509_STORE_free(store);
            return result;
        }
    }
    SSL_CTX_set1_cert_store(context, store);
    return 0;
}
