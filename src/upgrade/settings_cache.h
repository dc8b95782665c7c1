// Finds the listener settings for each restored connection. Those that were saved with the same
// settings and targets share one copy.
#pragma once

#include "spliced/proxy/connection/saved.h"
#include "spliced/proxy/proxy.h"

struct settings_cache {
    struct proxy *proxy;
    struct map live;   // those of the conf in force, by listener
    struct map shared; // made here, keyed by their contents
    struct text key;
};

// Until a conf is committed, it has settings only for connections that are relaying.
void settings_cache_init(struct settings_cache *cache, struct proxy *proxy);
void settings_cache_free(struct settings_cache *cache);

// The caller must hold the result. Sets the index of the connection's target in it. NULL when out
// of memory, or if the connection needs a listener that the conf lacks.
struct listener_settings *settings_cache_find(struct settings_cache *cache,
                                              const struct saved_connection *saved,
                                              unsigned *target);
