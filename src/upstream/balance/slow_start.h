// Decides which servers are in slow start, and how much of its share each one gets. balancer.c
// acts on that. Main thread only, under the upstream's lock.
#pragma once

#include "spliced/upstream/upstream.h"

// Call after balancer_refresh. Returns the time until the next call is due, or 0 if none is.
nanoseconds slow_start_update(struct upstream *upstream, nanoseconds now);
