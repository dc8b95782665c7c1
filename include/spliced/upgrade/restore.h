// Turns saved connections into live ones.
#pragma once

#include "spliced/proxy/connection/saved.h"
#include "spliced/upgrade/records/records.h"

// Whether this program, under this conf, can continue the connection. The maps are the conf's, by
// name.
bool restore_is_possible(const struct restore *restore, const struct map *listeners,
                         const struct map *upstreams, const struct saved_connection *saved);

// A connection that has no server yet needs the conf, so it is deferred until that is loaded.
struct deferred_connection {
    uint64_t id;
    struct state_record *record; // or, for one that is queued in a finisher:
    struct remote_connection *remote;
    bool is_queued;
};

// Takes over those that need no conf, and defers the rest. Before the workers run. Returns how many
// it took.
size_t restore_relaying(struct restore *restore);

// Adds their records to a new state.
void restore_save_deferred(const struct restore *restore, struct state_codec *codec);

// Once the conf is committed. Returns whether any connection has waited for that.
bool restore_gather_deferred(struct restore *restore);

// After that, while the workers are paused. Returns how many it took.
size_t restore_deferred(struct restore *restore);
