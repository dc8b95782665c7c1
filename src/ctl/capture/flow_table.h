// Finds a flow by its two endpoints, in either order, and its tunnel. A flow may have several keys.
#pragma once

#include "ctl/capture/flow.h"
#include "spliced/base/hash_table.h"

struct flow_key {
    struct hash_node node;
    struct flow *flow; // NULL unless the key is in a table
    int64_t tunnel;
};

struct flow *flow_table_find(const struct hash_table *table, const struct endpoint *one,
                             const struct endpoint *other, int64_t tunnel);

// Replaces an equal key, if the table has one.
void flow_table_add(struct hash_table *table, struct flow_key *key, struct flow *flow,
                    int64_t tunnel);

// Does nothing if the key is not in the table.
void flow_table_remove(struct hash_table *table, struct flow_key *key);
