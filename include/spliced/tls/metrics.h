#pragma once

#include "spliced/tls/loader.h"
#include "spliced/wire/exposition.h"

void tls_expose_expiry(struct exposition *out, const struct tls_certificates *certificates);
