// The BPF socket map that `relay kernel` needs. If there is none, such listeners use `auto`.
#pragma once

#include "spliced/conf/conf.h"
#include "spliced/relay/kernel/sockmap.h"

// Starts zeroed.
struct kernel_relay {
    struct sockmap *map;    // or NULL
    struct failure failure; // why there is no map; empty if no conf has needed one
};

// Does nothing unless a listener of `conf` needs a map and `live` has none. Loading needs
// privileges, so load before dropping them, and test afterwards. Both may block.
void kernel_relay_load(struct kernel_relay *next, const struct kernel_relay *live,
                       const struct conf *conf);
void kernel_relay_test(struct kernel_relay *next);

// Moves `next` to `live`, unless nothing was tried. Once `live` has a map, it keeps that map.
void kernel_relay_commit(struct kernel_relay *live, struct kernel_relay *next);

void kernel_relay_free(struct kernel_relay *relay);
