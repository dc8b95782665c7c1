// Writes items back as conf text, following the tables.
#pragma once

#include "conf/syntax/table.h"

// Appends the directives of `item`, whose shape is `shape`, as a whole conf.
void print_directives(const struct shape *shape, const void *item, bool show_secrets,
                      struct text *out);

// A hash of the item's printed form, without the `is_timing` fields.
uint64_t item_hash(struct loader *loader, const struct shape *shape, const void *item);
