// The services under which saved connections go on. For the upgrade's own use.
#pragma once

#include "spliced/proxy/connection/saved.h"
#include "spliced/proxy/proxy.h"

struct settings_cache {
    struct proxy *proxy;
    struct map live;   // the conf's, by name
    struct map shared; // made here, by all that is in them
    struct text key;
};

// Until a conf is committed, it has services only for connections that are relaying.
void settings_cache_init(struct settings_cache *cache, struct proxy *proxy);
void settings_cache_free(struct settings_cache *cache);

// The service, which the caller must hold, and the number of its target; or NULL.
struct listener_settings *settings_cache_find(struct settings_cache *cache,
                                              const struct saved_connection *saved,
                                              unsigned *target);
