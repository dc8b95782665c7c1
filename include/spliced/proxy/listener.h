// A `listen` block at run time.
#pragma once

#include "spliced/base/registry.h"
#include "spliced/proxy/client_table.h"
#include "spliced/proxy/shadow_tally.h"
#include "spliced/relay/relay.h"

#define CONNECT_BUCKET_COUNT 12

// The upper bounds of the histogram of connect times. The last is DURATION_OFF.
extern const nanoseconds connect_bucket_bounds[CONNECT_BUCKET_COUNT];

// One worker's counts, on cache lines of their own.
struct listener_counts {
    _Alignas(CACHE_LINE) struct relay_counts relay;
    struct counter accepted, fallbacks;
    struct counter tls_sessions[2][2]; // by side, and by whether the kernel encrypts
    struct counter tls_resumed[2];
    struct counter closed[CLOSE_REASON_COUNT];
    struct counter connects[CONNECT_BUCKET_COUNT];
    struct counter connect_nanoseconds;
};

void listener_count_connect(struct listener_counts *counts, nanoseconds time);

// What lasts through reloads.
struct listener {
    struct registry_entry entry; // keyed by name
    struct proxy *proxy;
    _Atomic unsigned admitted;
    _Atomic unsigned evicted; // of those: handshakes that have been told to go
    struct client_table clients;
    struct list crowd;
    struct listener_counts counts[]; // by worker
};

struct service_mirror {
    struct sink *sink;
    struct mirror_selection selection;
};

struct service_shadow {
    struct shadow_tally *tally;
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
struct service {
    _Atomic unsigned references;
    struct listener *listener;
    // Valid only while the service takes new clients, or for one who has held the keyring since.
    const struct listen_conf *conf;
    struct keyring *keyring;
    struct relay_conf relay;
    struct target *targets; // numbered as listen_target numbers them
    size_t target_count;
    struct service_shadow *shadows;
    size_t shadow_count;
    size_t mirror_count;
    struct service_mirror mirrors[];
};

void listener_registry_init(struct registry *listeners);

// Finds or adds it. NULL when out of memory.
struct listener *listener_get(struct proxy *proxy, const char *name);

// The upstreams and sinks that `conf` names must be in the proxy's registries. Returns NULL when
// out of memory.
struct service *service_new(struct proxy *proxy, struct keyring *keyring,
                            const struct listen_conf *conf);

// For connections that an earlier program has routed. It has no conf and no mirrors, takes no new
// clients, and is let go by service_drop. NULL when out of memory.
struct service *service_new_bare(struct proxy *proxy, const char *name,
                                 const struct relay_conf *relay,
                                 const struct target targets[static TARGET_FALLBACK + 1]);

// Lets go of the reference that service_new gave, on the main thread. Takes NULL.
void service_retire(struct service *service);

struct service *service_hold(struct service *service);
void service_drop(struct service *service);

static inline const char *service_name(const struct service *service)
{
    return service->listener->entry.key;
}
