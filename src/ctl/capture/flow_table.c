#include "ctl/capture/flow_table.h"

struct wanted_flow {
    const struct endpoint *one, *other;
    int64_t tunnel;
};

// Hashes whole words, not bytes, because it runs twice for each packet.
static uint64_t hash_end(const struct endpoint *end, uint64_t hash)
{
    uint64_t words[3] = {[2] = end->port};
    memcpy(words, end->ip, sizeof(end->ip));
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++) {
        hash = (hash ^ words[i]) * 0x9e3779b97f4a7c15U;
        hash ^= hash >> 32;
    }
    return hash;
}

static inline bool is_wanted(struct hash_node *node, const void *argument)
{
    const struct wanted_flow *wanted = argument;
    const struct flow_key *key = CONTAINER_OF(node, struct flow_key, node);
    const struct endpoint *ends = key->flow->ends;
    return key->tunnel == wanted->tunnel &&
           ((flow_is_same_end(&ends[0], wanted->one) &&
             flow_is_same_end(&ends[1], wanted->other)) ||
            (flow_is_same_end(&ends[1], wanted->one) && flow_is_same_end(&ends[0], wanted->other)));
}

static struct hash_node **find(const struct hash_table *table, const struct endpoint *one,
                               const struct endpoint *other, int64_t tunnel)
{
    uint64_t seed = (table->seed ^ (uint64_t)tunnel) * 0xbf58476d1ce4e5b9U;
    return hash_table_find(table, hash_end(one, seed) + hash_end(other, seed), is_wanted,
                           &(struct wanted_flow){one, other, tunnel});
}

struct flow *flow_table_find(const struct hash_table *table, const struct endpoint *one,
                             const struct endpoint *other, int64_t tunnel)
{
    struct hash_node *node = *find(table, one, other, tunnel);
    return node ? CONTAINER_OF(node, struct flow_key, node)->flow : NULL;
}

void flow_table_add(struct hash_table *table, struct flow_key *key, struct flow *flow,
                    int64_t tunnel)
{
    struct hash_node **link = find(table, &flow->ends[0], &flow->ends[1], tunnel);
    if (*link)
        CONTAINER_OF(*link, struct flow_key, node)->flow = NULL;
    key->flow = flow;
    key->tunnel = tunnel;
    hash_link_set(link, &key->node);
}

void flow_table_remove(struct hash_table *table, struct flow_key *key)
{
    if (key->flow)
        hash_link_remove(find(table, &key->flow->ends[0], &key->flow->ends[1], key->tunnel));
    key->flow = NULL;
}
