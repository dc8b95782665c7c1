// Writes items back as conf text, as the table says.
#pragma once

#include "conf/syntax/table.h"

// Adds the directives of `item`, whose shape is `shape`, as a whole conf.
void print_directives(const struct shape *shape, const void *item, bool show_secrets,
                      struct text *out);

// A hash of all that the item says but its timings. Equal items have equal hashes.
uint64_t print_hash(struct loader *loader, const struct shape *shape, const void *item);
