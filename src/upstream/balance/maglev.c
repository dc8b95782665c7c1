// Each entry walks the slots in its own permutation. In each round, every entry takes its next free
// slot, until it has its share. Never change the hashes: nodes that run different releases must
// choose the same server.
#include "upstream/balance/maglev.h"

#include "spliced/base/map.h"

#define FREE UINT16_MAX

struct walker {
    uint32_t slot, stride, share;
    uint16_t value;
};

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const struct maglev_entry *)left)->name,
                  ((const struct maglev_entry *)right)->name);
}

static void fill(uint16_t *table, struct walker *walkers, size_t count)
{
    for (uint32_t left = MAGLEV_SLOTS; left > 0;) {
        size_t kept = 0;
        for (size_t i = 0; i < count && left > 0; i++, left--) {
            struct walker walker = walkers[i];
            while (table[walker.slot] != FREE)
                walker.slot = (walker.slot + walker.stride) % MAGLEV_SLOTS;
            table[walker.slot] = walker.value;
            if (--walker.share > 0)
                walkers[kept++] = walker;
        }
        count = kept;
    }
}

uint16_t *maglev_build(struct maglev_entry *entries, size_t count)
{
    AUTO_FREE struct walker *walkers = calloc(count, sizeof(*walkers));
    uint16_t *table = walkers ? malloc(MAGLEV_SLOTS * sizeof(*table)) : NULL;
    if (!table)
        return NULL;
    memset(table, 0xff, MAGLEV_SLOTS * sizeof(*table));
    qsort(entries, count, sizeof(*entries), compare_names);
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += entries[i].weight;
    for (size_t i = 0; i < count; i++) {
        const char *name = entries[i].name;
        walkers[i] = (struct walker){
            .slot = (uint32_t)(hash_bytes(name, strlen(name), 1) % MAGLEV_SLOTS),
            .stride = (uint32_t)(hash_bytes(name, strlen(name), 2) % (MAGLEV_SLOTS - 1) + 1),
            // Rounded up, so that the shares cover the table.
            .share = (uint32_t)(((uint64_t)entries[i].weight * MAGLEV_SLOTS + total - 1) / total),
            .value = entries[i].value,
        };
    }
    fill(table, walkers, count);
    return table;
}
