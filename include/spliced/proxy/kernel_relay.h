// Whether `relay kernel` can be had in this process. Where it cannot, its listeners use `auto`.
#pragma once

#include "spliced/conf/conf.h"
#include "spliced/relay/kernel/sockmap.h"

// Starts zeroed.
struct kernel_relay {
    struct sockmap *map;    // or NULL
    struct failure failure; // why there is no map; empty if nobody has asked for one
};

// Does nothing unless a listener of `conf` needs a map and `live` has none. Loading needs
// privileges, and so comes before they are dropped; the test comes after. Both may block.
void kernel_relay_load(struct kernel_relay *next, const struct kernel_relay *live,
                       const struct conf *conf);
void kernel_relay_test(struct kernel_relay *next);

// Puts `next` to use, if anything was tried. Once there is a map, it stays.
struct proxy;
void kernel_relay_commit(struct proxy *proxy, struct kernel_relay *next);

// Brings the counts of connections in the kernel's path up to date.
void kernel_relay_count(struct proxy *proxy);

void kernel_relay_free(struct kernel_relay *relay);
