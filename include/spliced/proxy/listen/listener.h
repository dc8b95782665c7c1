// A `listen` block at run time.
#pragma once

#include <limits.h>

#include "spliced/base/registry.h"
#include "spliced/proxy/limits/client_table.h"
#include "spliced/proxy/listen/counts.h"
#include "spliced/proxy/shadow/stats.h"
#include "spliced/relay/stream/relay.h"

// One worker's UDP sessions that no server has answered; see udp/session_limits.c.
struct unanswered_sessions {
    struct list node;     // in its worker's lists, while there are any
    struct list sessions; // oldest first
};

// The part that outlasts reloads.
struct listener {
    struct registry_entry entry; // keyed by name
    struct proxy *proxy;
    struct tail_store *_Atomic tails; // of `mirror recent`, or NULL
    bool serves_udp;                  // it has a UDP bind under the conf in force; main thread only
    _Atomic unsigned admitted;
    _Atomic unsigned evicted;  // admitted handshakes that are evicted, but not closed yet
    _Atomic unsigned sessions; // the part of `admitted` that is UDP
    struct unanswered_sessions *unanswered; // by worker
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
    struct upstream *upstream; // held through the settings' targets
    struct mirror_selection selection;
    size_t buffer;
};

// Where a client may be sent. Both are NULL if the conf gives none.
struct target {
    struct upstream *upstream;
    char *file;
};

// A listener's settings under one conf. They never change. Each connection holds those under
// which it was accepted.
struct listener_settings {
    _Atomic unsigned references;
    struct listener *listener;
    // These two are valid only while the settings take new clients. To use them for longer, hold
    // the loaded conf.
    const struct listen_conf *conf;
    struct loaded_conf *loaded_conf;
    struct relay_conf relay;
    struct datagram_conf datagrams;
    bool serves_streams, serves_udp; // only the plan knows, because of sockets from systemd
    struct target *targets;          // numbered as listen_target numbers them
    size_t target_count;
    struct listener_shadow *shadows;
    size_t shadow_count;
    struct mirror_selection recent; // of `mirror recent`; without it, `sample` is 0
    size_t mirror_count;
    struct listener_mirror mirrors[];
};

void listener_registry_init(struct registry *listeners);

// Finds or adds the listener. NULL when out of memory.
struct listener *listener_get(struct proxy *proxy, const char *name);

// The upstreams and sinks that `conf` names must be in the proxy's registries. Returns NULL when
// out of memory.
struct listener_settings *listener_settings_new(struct proxy *proxy,
                                                struct loaded_conf *loaded_conf,
                                                const struct listen_conf *conf);

// Settings for connections that were routed before an upgrade. They have no conf and no mirrors,
// and take no new clients. Release them with listener_settings_drop. NULL when out of memory.
struct listener_settings *
listener_settings_new_bare(struct proxy *proxy, const char *name, const struct relay_conf *relay,
                           const struct target targets[static TARGET_FALLBACK + 1]);

// Releases the reference that listener_settings_new returned. Main thread only. Takes NULL.
void listener_settings_retire(struct listener_settings *settings);

struct listener_settings *listener_settings_hold(struct listener_settings *settings);
void listener_settings_drop(struct listener_settings *settings);

static inline const char *listener_settings_name(const struct listener_settings *settings)
{
    return settings->listener->entry.key;
}

// UDP may take only half of `max-connections` if the listener also serves streams.
static inline unsigned listener_settings_max_sessions(const struct listener_settings *settings)
{
    unsigned limit = settings->conf->limit ? settings->conf->limit->total : UINT_MAX;
    return settings->serves_streams ? limit - limit / 2 : limit;
}
