#include "spliced/tls/metrics.h"

#include <inttypes.h>

#include "spliced/base/secrets.h"

void tls_expose_expiry(struct exposition *out, const struct tls_certificates *certificates)
{
    expose_family(out, "spliced_certificate_expiry_timestamp_seconds", "gauge",
                  "When a certificate in use expires, in seconds since 1970.");
    for (size_t i = 0; i < certificates->count; i++) {
        const struct tls_certificate *item = certificates->items[i];
        AUTO_TEXT struct text path = {0};
        AUTO_TEXT struct text name = {0};
        expose_sample(out, "",
                      LABELS("file", secrets_mask(item->path, &path), "subject",
                             secrets_mask(item->name, &name), "fingerprint", item->fingerprint),
                      "%" PRId64, item->expires_at);
    }
}
