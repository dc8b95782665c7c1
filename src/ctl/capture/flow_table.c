#include "ctl/capture/flow_table.h"

#include <errno.h>

int flow_table_init(struct flow_table *table, size_t max_flows)
{
    size_t buckets = 1;
    while (buckets < max_flows)
        buckets *= 2;
    *table = (struct flow_table){
        .buckets = (struct flow_key **)calloc(buckets, sizeof(struct flow_key *)),
        .bucket_mask = buckets - 1,
        .seed = (uint64_t)clock_now(),
    };
    return table->buckets ? 0 : -ENOMEM;
}

void flow_table_free(struct flow_table *table)
{
    free((void *)table->buckets);
    table->buckets = NULL;
}

// By words: it runs twice for each packet.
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

// The link that points to the key, or the empty one where it belongs.
static struct flow_key **find(const struct flow_table *table, const struct endpoint *one,
                              const struct endpoint *other, int64_t tunnel)
{
    uint64_t seed = (table->seed ^ (uint64_t)tunnel) * 0xbf58476d1ce4e5b9U;
    uint64_t hash = hash_end(one, seed) + hash_end(other, seed);
    struct flow_key **link = &table->buckets[hash & table->bucket_mask];
    for (; *link; link = &(*link)->next) {
        const struct endpoint *ends = (*link)->flow->ends;
        if ((*link)->tunnel == tunnel &&
            ((flow_is_same_end(&ends[0], one) && flow_is_same_end(&ends[1], other)) ||
             (flow_is_same_end(&ends[1], one) && flow_is_same_end(&ends[0], other))))
            break;
    }
    return link;
}

struct flow *flow_table_find(const struct flow_table *table, const struct endpoint *one,
                             const struct endpoint *other, int64_t tunnel)
{
    struct flow_key *key = *find(table, one, other, tunnel);
    return key ? key->flow : NULL;
}

void flow_table_add(struct flow_table *table, struct flow_key *key, struct flow *flow,
                    int64_t tunnel)
{
    struct flow_key **link = find(table, &flow->ends[0], &flow->ends[1], tunnel);
    *key = (struct flow_key){.next = *link ? (*link)->next : NULL, .flow = flow, .tunnel = tunnel};
    if (*link)
        (*link)->flow = NULL;
    *link = key;
}

void flow_table_remove(struct flow_table *table, struct flow_key *key)
{
    if (key->flow)
        *find(table, &key->flow->ends[0], &key->flow->ends[1], key->tunnel) = key->next;
    key->flow = NULL;
}
