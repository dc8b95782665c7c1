// A `listen` block at run time.
#pragma once

#include "spliced/base/registry.h"
#include "spliced/proxy/limits/client_table.h"
#include "spliced/proxy/listen/counts.h"
#include "spliced/proxy/shadow/stats.h"
#include "spliced/relay/stream/relay.h"

// What lasts through reloads.
struct listener {
    struct registry_entry entry; // keyed by name
    struct proxy *proxy;
    _Atomic unsigned admitted;
    _Atomic unsigned evicted; // of those: handshakes that have been told to go
    struct client_table clients;
    struct list pending_handshakes;
    struct listener_counts counts[]; // by worker
};

struct listener_mirror {
    struct sink *sink;
    struct mirror_selection selection;
};

struct listener_shadow {
    struct shadow_stats *stats;
    struct upstream *upstream; // one of the service's targets
    struct mirror_selection selection;
    size_t buffer;
};

// Where a client may be sent. Both are NULL if the conf gives none.
struct target {
    struct upstream *upstream;
    char *file;
};

// A listener's settings under one conf. It never changes, and each connection holds the one under
// which it was accepted.
struct listener_settings {
    _Atomic unsigned references;
    struct listener *listener;
    // Valid only while the service takes new clients, or for one who has held the keyring since.
    const struct listen_conf *conf;
    struct loaded_conf *loaded_conf;
    struct relay_conf relay;
    struct target *targets; // numbered as listen_target numbers them
    size_t target_count;
    struct listener_shadow *shadows;
    size_t shadow_count;
    size_t mirror_count;
    struct listener_mirror mirrors[];
};

void listener_registry_init(struct registry *listeners);

// Finds or adds it. NULL when out of memory.
struct listener *listener_get(struct proxy *proxy, const char *name);

// The upstreams and sinks that `conf` names must be in the proxy's registries. Returns NULL when
// out of memory.
struct listener_settings *listener_settings_new(struct proxy *proxy,
                                                struct loaded_conf *loaded_conf,
                                                const struct listen_conf *conf);

// For connections that an earlier program has routed. It has no conf and no mirrors, takes no new
// clients, and is let go by listener_settings_drop. NULL when out of memory.
struct listener_settings *
listener_settings_new_bare(struct proxy *proxy, const char *name, const struct relay_conf *relay,
                           const struct target targets[static TARGET_FALLBACK + 1]);

// Lets go of the reference that listener_settings_new gave, on the main thread. Takes NULL.
void listener_settings_retire(struct listener_settings *settings);

struct listener_settings *listener_settings_hold(struct listener_settings *settings);
void listener_settings_drop(struct listener_settings *settings);

static inline const char *listener_settings_name(const struct listener_settings *settings)
{
    return settings->listener->entry.key;
}
