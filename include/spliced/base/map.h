// A hash table from strings to pointers. A zeroed map is empty. Keys are borrowed, not copied.
#pragma once

#include "spliced/base/basics.h"

struct map_slot {
    const char *key;
    void *value;
};

struct map {
    struct map_slot *slots;
    size_t capacity, count;
};

void *map_get(const struct map *map, const char *key);

// Adds or replaces. Returns 0 or -ENOMEM.
int map_put(struct map *map, const char *key, void *value);

void map_remove(struct map *map, const char *key);
void map_free(struct map *map);

// The result is the same on every machine and in every release.
uint64_t hash_bytes(const void *bytes, size_t length, uint64_t seed);
