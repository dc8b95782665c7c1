// Holds objects that outlive a reload, by a stable key. A registry belongs to the main thread, and
// only that thread destroys entries. A worker that releases an entry only lowers `users`.
#pragma once

#include <stdatomic.h>

#include "spliced/base/list.h"
#include "spliced/base/map.h"

struct registry_entry {
    struct list node;
    char *key;
    unsigned wanted;        // references from the conf in force, and from one being prepared
    _Atomic unsigned users; // references from any thread
};

struct registry {
    struct map by_key;
    struct list entries;
    void (*destroy)(struct registry_entry *entry); // need not free the key
};

void registry_init(struct registry *registry, void (*destroy)(struct registry_entry *));
struct registry_entry *registry_find(const struct registry *registry, const char *key);

// Copies the key. When out of memory, destroys the entry and returns -ENOMEM.
int registry_add(struct registry *registry, struct registry_entry *entry, const char *key);

// Destroys the entries that are neither wanted nor used. Returns whether an unwanted entry is still
// in use.
bool registry_sweep(struct registry *registry);

void registry_free(struct registry *registry);
