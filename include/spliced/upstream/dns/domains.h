// The search domains of resolv.conf(5). c-ares keeps its own copy private, and musl has no
// res_ninit.
#pragma once

#include "spliced/base/text.h"

#define RESOLV_CONF "/etc/resolv.conf"

struct dns_domains {
    struct text list; // separated by blanks
    unsigned long ndots;
};

// Returns 0, or a negative errno for a shortage. A missing file gives the defaults.
int dns_domains_load(struct dns_domains *domains);
void dns_domains_free(struct dns_domains *domains);

// Writes the full name to try at `position`, counted from 0. Returns false past the last one.
bool dns_domains_complete(const struct dns_domains *domains, const char *name, unsigned position,
                          char *full, size_t size);
