// The search domains of resolv.conf(5). c-ares keeps its own copy private, and musl has no
// res_ninit.
#pragma once

#include "spliced/base/text.h"

#define RESOLV_CONF "/etc/resolv.conf"

struct dns_domains {
    struct text list; // separated by blanks
    unsigned long ndots;
};

// Returns 0, or a negative errno if memory or descriptors ran out. If the file is missing, the
// defaults apply.
int dns_domains_load(struct dns_domains *domains);
void dns_domains_free(struct dns_domains *domains);

// Writes the full name to try at `position`, counted from 0. Returns 0, or -ENOENT if `position` is
// past the last name.
int dns_domains_complete(const struct dns_domains *domains, const char *name, unsigned position,
                         char *full, size_t size);
