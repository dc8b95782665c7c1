// Maglev hashing (Eisenbud et al., 2016): a table that gives each server its share of the slots,
// and changes little when servers come or go. It depends only on the names and weights, not their
// order.
#pragma once

#include "spliced/base/basics.h"

// A prime. It does not depend on the number of servers, since a new size would move every client.
#define MAGLEV_SLOTS 65537U
#define MAGLEV_MAX_ENTRIES UINT16_MAX

struct maglev_entry {
    const char *name;
    unsigned weight; // above 0
    uint16_t value;  // what its slots hold
};

// Sorts `entries`. Returns a table that the caller frees, or NULL when out of memory.
uint16_t *maglev_build(struct maglev_entry *entries, size_t count);
