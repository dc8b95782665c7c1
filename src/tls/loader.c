#include "tls/state.h"

#include <errno.h>
#include <openssl/x509v3.h>

#define SECONDS_IN_DAY 86400
// ACME clients renew with about a month left, so by this time a renewal has failed.
#define SOON_DAYS 14
#define LONGEST_NAME 63 // so that it fits when every byte is escaped

void tls_loader_warn(struct tls_loader *loader, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_printf(loader->report, "%s:%u:%u: warning: ", loader->file, loader->line, loader->column);
    text_vprintf(loader->report, format, arguments);
    text_add(loader->report, "\n");
    va_end(arguments);
}

static void add_string(struct text *out, const ASN1_STRING *string)
{
    uint8_t *utf8 = NULL;
    int length = ASN1_STRING_to_UTF8(&utf8, string);
    if (length > 0)
        text_add_escaped(out, utf8, MIN((size_t)length, LONGEST_NAME));
    OPENSSL_free(utf8);
}

static void add_name(struct text *out, const X509 *certificate)
{
    const X509_NAME *subject = X509_get_subject_name(certificate);
    int common = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    if (common >= 0) {
        add_string(out, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, common)));
        return;
    }
    GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    for (int i = 0; i < sk_GENERAL_NAME_num(names) && out->length == 0; i++)
        if (sk_GENERAL_NAME_value(names, i)->type == GEN_DNS)
            add_string(out, sk_GENERAL_NAME_value(names, i)->d.dNSName);
    GENERAL_NAMES_free(names);
}

// Avoids time_t, which may overflow in 2038. Returns 0 for a malformed date.
static int64_t seconds_until(const ASN1_TIME *now, const ASN1_TIME *then)
{
    int days, seconds;
    return ASN1_TIME_diff(&days, &seconds, now, then) ? (int64_t)days * SECONDS_IN_DAY + seconds
                                                      : 0;
}

static void warn_of_date(struct tls_loader *loader, const struct tls_certificate *item,
                         const char *event, const ASN1_TIME *time)
{
    struct tm parts = {0};
    char date[32];
    ASN1_TIME_to_tm(time, &parts);
    strftime(date, sizeof(date), "%Y-%m-%d %H:%M:%S UTC", &parts);
    tls_loader_warn(loader, "the certificate \"%s\" in %s %s %s", item->name, item->path, event,
                    date);
}

static int check_dates(struct tls_loader *loader, const X509 *certificate,
                       struct tls_certificate *item)
{
    time_t wall = time(NULL);
    ASN1_TIME *now = ASN1_TIME_set(NULL, wall);
    if (!now)
        return -ENOMEM;
    const ASN1_TIME *start = X509_get0_notBefore(certificate);
    const ASN1_TIME *end = X509_get0_notAfter(certificate);
    int64_t left = seconds_until(now, end);
    item->expires_at = wall + left;
    if (left <= 0)
        warn_of_date(loader, item, "expired on", end);
    else if (seconds_until(now, start) > 0)
        warn_of_date(loader, item, "is not yet valid: it starts on", start);
    else if (left < (int64_t)SOON_DAYS * SECONDS_IN_DAY)
        warn_of_date(loader, item, "expires soon, on", end);
    ASN1_TIME_free(now);
    return 0;
}

static struct tls_certificate *add_item(struct tls_certificates *list, const char *path)
{
    struct tls_certificate **items = array_with_room(list->items, list->count, sizeof(void *));
    if (!items)
        return NULL;
    list->items = items;
    struct tls_certificate *item = calloc(1, sizeof(*item) + strlen(path) + 1);
    if (item) {
        memcpy(item->path, path, strlen(path) + 1);
        items[list->count++] = item;
    }
    return item;
}

int tls_loader_note(struct tls_loader *loader, const char *path, const X509 *certificate)
{
    uint8_t digest[EVP_MAX_MD_SIZE];
    unsigned length;
    char fingerprint[2 * EVP_MAX_MD_SIZE + 1];
    if (!X509_digest(certificate, EVP_sha256(), digest, &length) ||
        !OPENSSL_buf2hexstr_ex(fingerprint, sizeof(fingerprint), NULL, digest, length, '\0'))
        return -ENOMEM;
    if (map_get(&loader->by_fingerprint, fingerprint))
        return 0;
    AUTO_TEXT struct text name = {0};
    add_name(&name, certificate);
    struct tls_certificate *item = name.failed ? NULL : add_item(loader->certificates, path);
    if (!item)
        return -ENOMEM;
    memcpy(item->fingerprint, fingerprint, sizeof(item->fingerprint));
    memcpy(item->name, text_string(&name), name.length + 1);
    int result = check_dates(loader, certificate, item);
    return result < 0 ? result : map_put(&loader->by_fingerprint, item->fingerprint, item);
}

void tls_loader_free(struct tls_loader *loader)
{
    for (size_t i = 0; i < loader->stores.capacity; i++)
        X509_STORE_free(loader->stores.slots[i].value);
    map_free(&loader->stores);
    map_free(&loader->by_fingerprint);
}

void tls_certificates_free(struct tls_certificates *certificates)
{
    for (size_t i = 0; i < certificates->count; i++)
        free(certificates->items[i]);
    free(certificates->items);
}
