// The mirror sinks, keyed by path, so that a capture carries on through a reload.
#pragma once

#include "spliced/base/registry.h"
#include "spliced/mirror/mirror.h"

struct sink {
    struct registry_entry entry;
    struct sink_set *set;
    enum mirror_kind kind;
    struct mirror_sink *mirror;
};

struct sink_set {
    struct registry sinks;
    struct list finishing; // no longer wanted or used, but still flushing
};

void sink_set_init(struct sink_set *set);
struct sink *sink_set_find(const struct sink_set *set, const char *path);

// Takes over `mirror`, even if it fails.
int sink_set_add(struct sink_set *set, const struct sink_conf *conf, struct mirror_sink *mirror);

// Returns whether a sink that has left the conf is still in use, or still writing.
bool sink_set_sweep(struct sink_set *set);

// Waits a short while for the finishing sinks, and closes them.
void sink_set_close_finishing(struct sink_set *set);

void sink_set_reopen(struct sink_set *set);
void sink_set_free(struct sink_set *set);
