// Finds a flow by its two ends, in either order, and its tunnel. A flow may have several keys.
#pragma once

#include "ctl/capture/flow.h"

struct flow_key {
    struct flow_key *next; // in its bucket
    struct flow *flow;     // NULL unless the key is in a table
    int64_t tunnel;
};

struct flow_table {
    struct flow_key **buckets;
    size_t bucket_mask;
    uint64_t seed;
};

// Returns 0 or -ENOMEM.
int flow_table_init(struct flow_table *table, size_t max_flows);
void flow_table_free(struct flow_table *table);

struct flow *flow_table_find(const struct flow_table *table, const struct endpoint *one,
                             const struct endpoint *other, int64_t tunnel);

// The key takes the place of an equal one.
void flow_table_add(struct flow_table *table, struct flow_key *key, struct flow *flow,
                    int64_t tunnel);

// Does nothing if the key is not in the table.
void flow_table_remove(struct flow_table *table, struct flow_key *key);
