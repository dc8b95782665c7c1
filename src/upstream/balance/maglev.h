// Maglev hashing (Eisenbud et al., 2016): a table that gives each server its share of the slots and
// changes little when the set does. It depends on the names and weights alone, not on their order.
#pragma once

#include "spliced/base/basics.h"

// A prime, and the same for any number of servers, or a change in that would move everybody.
#define MAGLEV_SLOTS 65537U
#define MAGLEV_MAX_ENTRIES UINT16_MAX

struct maglev_entry {
    const char *name;
    unsigned weight; // above 0
    uint16_t value;  // what its slots hold
};

// Sorts the entries. Returns the table, for free(), or NULL when out of memory.
uint16_t *maglev_build(struct maglev_entry *entries, size_t count);
