#include "spliced/base/hash_table.h"

#include <errno.h>
#include <sys/random.h>

#include "spliced/base/clock.h"

int hash_table_resize(struct hash_table *table, size_t min_buckets, hash_of_node *hash_of)
{
    struct hash_table resized = {.bucket_count = 1};
    while (resized.bucket_count < min_buckets)
        resized.bucket_count *= 2;
    resized.buckets = (struct hash_node **)calloc(resized.bucket_count, sizeof(struct hash_node *));
    if (!resized.buckets)
        return -ENOMEM;
    if (getrandom(&resized.seed, sizeof(resized.seed), GRND_NONBLOCK) < 0)
        resized.seed = (uint64_t)clock_now();
    for (size_t i = 0; i < table->bucket_count; i++) {
        for (struct hash_node *node = table->buckets[i], *next; node; node = next) {
            size_t bucket = (size_t)(hash_of(node, resized.seed) & (resized.bucket_count - 1));
            next = node->next;
            node->next = resized.buckets[bucket];
            resized.buckets[bucket] = node;
        }
    }
    hash_table_free(table);
    *table = resized;
    return 0;
}

void hash_table_free(struct hash_table *table)
{
    free((void *)table->buckets);
    *table = (struct hash_table){0};
}
