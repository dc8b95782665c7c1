// Keeps DNS names resolved, using c-ares on the main loop. It never blocks.
#pragma once

#include <ev.h>

#include "spliced/conf/conf.h"

struct resolver;

// `on_change` runs from the loop, once for all lookups that changed at about the same time.
// Returns NULL when out of memory.
struct resolver *resolver_new(struct ev_loop *loop, void (*on_change)(void *), void *argument);
void resolver_free(struct resolver *resolver); // takes NULL

// Runs `on_change` again shortly. Call this if `on_change` failed to apply a change.
void resolver_announce_again(struct resolver *resolver);

// Applies the conf's `resolver` line, and any change to /etc/resolv.conf.
void resolver_configure(struct resolver *resolver, const struct conf *conf);

// Frees the lookups that nobody wants.
void resolver_sweep(struct resolver *resolver);
