// OpenSSL's PEM reader silently skips a block that is indented or shares a line. So this file finds
// the blocks, and OpenSSL decodes their contents. The decode_ functions answer whether the bytes
// were in their format.
#include "tls/key_file.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pkcs12.h>
#include <sys/stat.h>

#define LARGEST_FILE (64 * MIB)
#define BEGIN "-----BEGIN "
#define END "-----END "
#define DASHES "-----"
#define JAVA_MAGIC "\xfe\xed\xfe\xed"
// What editors, templates and JSON put before a block: space, quotes, \n and a byte order mark.
#define PADDING " \t\r\"'\\rn\xef\xbb\xbf"

struct reading {
    const char *path;
    enum key_file_role role;
    struct tls_loader *loader;
    struct key_file *file;
    struct text contents;
    bool lacks_memory;
};

struct block {
    const char *start, *end;
    struct bytes label, body; // the body's data is NULL if the block has no end
};

static void note_extra(struct reading *reading, enum key_file_extra extra)
{
    reading->file->extra = MAX(reading->file->extra, extra);
}

// These two take over their argument, and return whether there was one.
static bool add_certificate(struct reading *reading, X509 *certificate)
{
    if (certificate && !sk_X509_push(reading->file->certificates, certificate)) {
        X509_free(certificate);
        reading->lacks_memory = true;
    }
    return certificate != NULL;
}

static bool add_key(struct reading *reading, EVP_PKEY *key)
{
    if (!key)
        return false;
    struct key_file *file = reading->file;
    EVP_PKEY **keys = array_with_room(file->keys, file->key_count, sizeof(EVP_PKEY *));
    if (keys) {
        file->keys = keys;
        keys[file->key_count++] = key;
    } else {
        EVP_PKEY_free(key);
        reading->lacks_memory = true;
    }
    return true;
}

static void move_certificates(struct reading *reading, STACK_OF(X509) * certificates)
{
    while (sk_X509_num(certificates) > 0)
        add_certificate(reading, sk_X509_shift(certificates));
}

static bool decode_certificates(struct reading *reading, const uint8_t *der, long length)
{
    const uint8_t *at = der;
    while (at < der + length && add_certificate(reading, d2i_X509(NULL, &at, der + length - at)))
        continue;
    return at > der;
}

static bool decode_pkcs7(struct reading *reading, const uint8_t *der, long length)
{
    PKCS7 *bundle = d2i_PKCS7(NULL, &der, length);
    bool is_signed = bundle && PKCS7_type_is_signed(bundle) && bundle->d.sign;
    if (is_signed)
        move_certificates(reading, bundle->d.sign->cert);
    PKCS7_free(bundle);
    return is_signed;
}

static bool decode_pkcs12(struct reading *reading, const uint8_t *der, long length)
{
    PKCS12 *bundle = d2i_PKCS12(NULL, &der, length);
    if (!bundle)
        return false;
    EVP_PKEY *key = NULL;
    X509 *certificate = NULL;
    STACK_OF(X509) *others = NULL;
    if (PKCS12_parse(bundle, NULL, &key, &certificate, &others)) {
        add_key(reading, key);
        add_certificate(reading, certificate);
        move_certificates(reading, others);
        sk_X509_free(others);
    } else {
        bool is_open = PKCS12_verify_mac(bundle, "", 0) || PKCS12_verify_mac(bundle, NULL, 0);
        note_extra(reading, is_open ? EXTRA_OLD_PKCS12 : EXTRA_LOCKED_PKCS12);
    }
    PKCS12_free(bundle);
    return true;
}

static bool decode_key(struct reading *reading, const uint8_t *der, long length)
{
    return add_key(reading, d2i_AutoPrivateKey(NULL, &der, length));
}

static bool is_a(const ASN1_ITEM *type, const uint8_t *der, long length)
{
    ASN1_VALUE *value = ASN1_item_d2i(NULL, &der, length, type);
    bool is_one = value != NULL;
    ASN1_item_free(value, type);
    return is_one;
}

static bool decode_anything(struct reading *reading, const uint8_t *der, long length)
{
    if (decode_certificates(reading, der, length) || decode_pkcs7(reading, der, length) ||
        decode_pkcs12(reading, der, length))
        return true;
    if (is_a(ASN1_ITEM_rptr(X509_REQ), der, length))
        note_extra(reading, EXTRA_REQUEST);
    else if (is_a(ASN1_ITEM_rptr(X509_SIG), der, length))
        note_extra(reading, EXTRA_LOCKED_KEY);
    else
        return decode_key(reading, der, length);
    return true;
}

// Also reads the uses for which the certificate is marked as trusted or rejected.
static bool decode_trusted(struct reading *reading, const uint8_t *der, long length)
{
    return add_certificate(reading, d2i_X509_AUX(NULL, &der, length));
}

static bool decode_base64(struct reading *reading, struct bytes text,
                          bool (*decode)(struct reading *, const uint8_t *der, long length))
{
    size_t size = 2 * text.length + 1;
    uint8_t *digits = calloc(1, size);
    if (!digits) {
        reading->lacks_memory = true;
        return false;
    }
    int count = 0;
    for (size_t i = 0; i < text.length; i++) {
        if (text.data[i] == '\\' && i + 1 < text.length && strchr("rn", text.data[i + 1]))
            i++;
        else if (!isspace((uint8_t)text.data[i]))
            digits[count++] = (uint8_t)text.data[i];
    }
    int length = EVP_DecodeBlock(digits + count, digits, count);
    // EVP_DecodeBlock counts the padding as zeros.
    for (int at = count - 1; at >= MAX(count - 2, 0) && digits[at] == '='; at--)
        length--;
    bool is_good = length > 0 && decode(reading, digits + count, length);
    OPENSSL_cleanse(digits, size);
    free(digits);
    return is_good;
}

static const char *find(const char *from, const char *end, const char *word)
{
    return memmem(from, (size_t)(end - from), word, strlen(word));
}

static bool has(struct bytes text, const char *word)
{
    return text.length > 0 && find(text.data, text.data + text.length, word);
}

static bool find_block(const char *from, const char *end, struct block *block)
{
    *block = (struct block){.start = find(from, end, BEGIN)};
    if (!block->start)
        return false;
    const char *label = block->start + strlen(BEGIN);
    const char *next = find(label, end, BEGIN);
    block->end = next ? next : end;
    const char *dashes = find(label, block->end, DASHES);
    block->label = (struct bytes){label, dashes ? (size_t)(dashes - label) : 0};
    const char *body = dashes ? dashes + strlen(DASHES) : block->end;
    const char *tail = find(body, block->end, END);
    if (!tail)
        return true;
    block->body = (struct bytes){body, (size_t)(tail - body)};
    dashes = find(tail + strlen(END), block->end, DASHES);
    block->end = dashes ? dashes + strlen(DASHES) : block->end;
    return true;
}

static unsigned line_of(const struct reading *reading, const struct block *block)
{
    unsigned line = 1;
    for (const char *at = reading->contents.data; at < block->start; at++)
        line += *at == '\n';
    return line;
}

static void read_key(struct reading *reading, const struct block *block)
{
    if (has(block->label, "OPENSSH"))
        note_extra(reading, EXTRA_SSH_KEY);
    else if (has(block->label, "ENCRYPTED") || has(block->body, ",ENCRYPTED"))
        note_extra(reading, EXTRA_LOCKED_KEY);
    else if (!decode_base64(reading, block->body, decode_key))
        note_extra(reading, EXTRA_DAMAGED_KEY);
}

// Returns false for a damaged certificate.
static bool read_block(struct reading *reading, const struct block *block)
{
    if (has(block->label, "PRIVATE KEY"))
        read_key(reading, block);
    else if (has(block->label, "REQUEST"))
        note_extra(reading, EXTRA_REQUEST);
    else if (has(block->label, "PUBLIC KEY"))
        note_extra(reading, EXTRA_PUBLIC_KEY);
    else if (has(block->label, "CRL"))
        note_extra(reading, EXTRA_REVOCATION_LIST);
    else if (has(block->label, "TRUSTED CERTIFICATE"))
        return decode_base64(reading, block->body, decode_trusted);
    else if (has(block->label, "CERTIFICATE"))
        return decode_base64(reading, block->body, decode_anything);
    else if (has(block->label, "PKCS") || has(block->label, "CMS"))
        decode_base64(reading, block->body, decode_anything);
    return true;
}

// Text before a block may be meant to comment out a CA, so such a block is not used.
static bool is_disabled(struct reading *reading, const struct block *block, const char *from)
{
    const char *newline = memrchr(from, '\n', (size_t)(block->start - from));
    const char *line = newline ? newline + 1 : from;
    line += strspn(line, PADDING);
    if (line != block->start && *line != '#')
        tls_loader_warn(reading->loader,
                        "the block on line %u of %s is not used, since other text comes before "
                        "-----BEGIN on that line",
                        line_of(reading, block), reading->path);
    if (line != block->start)
        note_extra(reading, EXTRA_DISABLED_BLOCK);
    return line != block->start;
}

static int report_damage(const struct reading *reading, const struct block *block,
                         struct failure *failure)
{
    failure_set(failure, -EINVAL, "the certificate on line %u of %s %s", line_of(reading, block),
                reading->path,
                block->body.data ? "is damaged" : "is cut short: it has no END line");
    // An indented block may be meant as a comment, so it only causes a warning.
    if (block->start == reading->contents.data || block->start[-1] == '\n')
        return -EINVAL;
    tls_loader_warn(reading->loader, "%s", failure->message);
    return 0;
}

static int read_blocks(struct reading *reading, struct failure *failure)
{
    const char *from = reading->contents.data;
    const char *end = from + reading->contents.length;
    for (struct block block; find_block(from, end, &block); from = block.end) {
        bool is_good = is_disabled(reading, &block, from) || read_block(reading, &block);
        if (!is_good && reading->role != KEY_FILE_KEY && !reading->lacks_memory &&
            report_damage(reading, &block, failure) < 0)
            return -EINVAL;
    }
    return 0;
}

// Windows writes text as UTF-16, in which ASCII is every other byte.
static void narrow_utf16(struct text *text)
{
    if (text->length < 2 ||
        (memcmp(text->data, "\xff\xfe", 2) != 0 && memcmp(text->data, "\xfe\xff", 2) != 0))
        return;
    size_t length = 0;
    for (size_t i = 2; i < text->length; i++)
        if (text->data[i])
            text->data[length++] = text->data[i];
    text->data[text->length = length] = '\0';
}

static int read_contents(struct reading *reading, struct failure *failure)
{
    const char *what = (const char *const[]){"certificate", "key", "CA file"}[reading->role];
    const char *path = reading->path;
    struct stat status;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return failure_set(failure, -errno, "cannot read the %s %s: %s", what, path,
                           error_text(errno));
    if (!S_ISREG(status.st_mode))
        return failure_set(failure, -EINVAL, "the %s %s is not a regular file", what, path);
    if ((uint64_t)status.st_size > LARGEST_FILE)
        return failure_set(failure, -EFBIG, "the %s %s is over %zu MiB long", what, path,
                           LARGEST_FILE / MIB);
    // Allocate once, so that no copy of a key is left in freed memory.
    struct text *contents = &reading->contents;
    contents->capacity = (size_t)status.st_size + 1;
    if (!(contents->data = calloc(1, contents->capacity)))
        return failure_out_of_memory(failure);
    for (ssize_t length = 1; length != 0; contents->length += (size_t)MAX(length, 0)) {
        length =
            read(fd, contents->data + contents->length, contents->capacity - 1 - contents->length);
        if (length < 0 && errno != EINTR)
            return failure_set(failure, -errno, "cannot read the %s %s: %s", what, path,
                               error_text(errno));
    }
    return 0;
}

// Kubernetes and CI systems wrap a whole PEM file in base64. The decoded text is shorter, so it
// fits in the same buffer.
static bool decode_wrapped(struct reading *reading, const uint8_t *bytes, long length)
{
    if (!has((struct bytes){(const char *)bytes, (size_t)length}, BEGIN))
        return decode_anything(reading, bytes, length);
    struct text *contents = &reading->contents;
    memcpy(contents->data, bytes, (size_t)length);
    contents->data[contents->length = (size_t)length] = '\0';
    return true;
}

static void decode_without_blocks(struct reading *reading, struct bytes all)
{
    if (has((struct bytes){all.data, MIN(all.length, strlen(JAVA_MAGIC))}, JAVA_MAGIC))
        note_extra(reading, EXTRA_JAVA_KEYSTORE);
    else if (!decode_anything(reading, (const uint8_t *)all.data, (long)all.length))
        decode_base64(reading, all, decode_wrapped);
}

static int decode_contents(struct reading *reading, struct failure *failure)
{
    narrow_utf16(&reading->contents);
    struct bytes all = {reading->contents.data, reading->contents.length};
    if (all.length == 0)
        return 0;
    if (!has(all, BEGIN))
        decode_without_blocks(reading, all);
    return read_blocks(reading, failure);
}

int key_file_read(const char *path, enum key_file_role role, struct tls_loader *loader,
                  struct key_file *file, struct failure *failure)
{
    struct reading reading = {.path = path, .role = role, .loader = loader, .file = file};
    if (!(file->certificates = sk_X509_new_null()))
        return failure_out_of_memory(failure);
    int result = read_contents(&reading, failure);
    if (result == 0)
        result = decode_contents(&reading, failure);
    if (reading.contents.data)
        OPENSSL_cleanse(reading.contents.data, reading.contents.capacity);
    free(reading.contents.data);
    ERR_clear_error();
    return reading.lacks_memory ? failure_out_of_memory(failure) : result;
}

void key_file_free(struct key_file *file)
{
    sk_X509_pop_free(file->certificates, X509_free);
    for (size_t i = 0; i < file->key_count; i++)
        EVP_PKEY_free(file->keys[i]);
    free(file->keys);
}

const char *key_file_explain(const struct key_file *file)
{
    static const char *const words[] = {
        [EXTRA_DISABLED_BLOCK] = "a block is commented out, or has other text before -----BEGIN",
        [EXTRA_REVOCATION_LIST] = "it has a revocation list, which spliced does not check",
        [EXTRA_PUBLIC_KEY] = "it has a public key",
        [EXTRA_REQUEST] = "it has a certificate signing request (CSR), which a CA has yet to sign",
        [EXTRA_SSH_KEY] = "it has a key in OpenSSH's format",
        [EXTRA_DAMAGED_KEY] = "its key is damaged or cut short",
        [EXTRA_LOCKED_KEY] = "its key has a passphrase; remove it with `openssl pkey`",
        [EXTRA_LOCKED_PKCS12] = "it is PKCS#12 (.pfx, .p12) with a password; convert it to PEM "
                                "with `openssl pkcs12 -noenc -in FILE`",
        [EXTRA_OLD_PKCS12] = "it is PKCS#12 (.pfx, .p12) with an obsolete cipher; convert it to "
                             "PEM with `openssl pkcs12 -legacy -noenc -in FILE`",
        [EXTRA_JAVA_KEYSTORE] = "it is a Java keystore (.jks); convert it to PKCS#12 with "
                                "`keytool -importkeystore`, and that to PEM",
    };
    if (file->extra != EXTRA_NOTHING)
        return words[file->extra];
    if (sk_X509_num(file->certificates) > 0)
        return "it has only certificates";
    if (file->key_count > 0)
        return "it has only a private key";
    return "found no PEM, DER, PKCS#7 or PKCS#12 in it";
}
