// An intrusive hash table with chained buckets. The caller embeds a node in each item, and supplies
// the hash and the comparison. The table never grows by itself, so the caller bounds its memory.
//
// Peers choose the keys, and must not be able to choose the buckets: mix `seed` into every hash.
#pragma once

#include "spliced/base/basics.h"

struct hash_node {
    struct hash_node *next;
};

// A zeroed table has no buckets. Resize it before the first search.
struct hash_table {
    struct hash_node **buckets;
    size_t bucket_count; // a power of two
    uint64_t seed;       // random; changes with each resize
};

typedef uint64_t hash_of_node(struct hash_node *node, uint64_t seed);
typedef bool hash_node_matches(struct hash_node *node, const void *key);

// Moves the nodes to at least `min_buckets` new buckets. `hash_of` may be NULL for an empty table.
// Returns 0, or -ENOMEM with the table unchanged.
int hash_table_resize(struct hash_table *table, size_t min_buckets, hash_of_node *hash_of);

// Frees the buckets, but not the items, and zeroes the table.
void hash_table_free(struct hash_table *table);

// Returns the link that points to the matching node or, if there is none, the NULL link where such
// a node belongs. The link is valid until the table changes. Inline, so that `matches` is too.
__attribute__((always_inline)) static inline struct hash_node **
hash_table_find(const struct hash_table *table, uint64_t hash, hash_node_matches *matches,
                const void *key)
{
    struct hash_node **link = &table->buckets[hash & (table->bucket_count - 1)];
    while (*link && !matches(*link, key))
        link = &(*link)->next;
    return link;
}

// Puts `node` at the link. It replaces the node that was there, if any.
static inline void hash_link_set(struct hash_node **link, struct hash_node *node)
{
    node->next = *link ? (*link)->next : NULL;
    *link = node;
}

// Takes the link's node out of the table. Does nothing at a NULL link.
static inline void hash_link_remove(struct hash_node **link)
{
    if (*link)
        *link = (*link)->next;
}
