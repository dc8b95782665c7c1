// Builds the proxy and its workers from all their parts, and takes them apart again. These
// functions belong to the main thread.
#pragma once

#include "spliced/proxy/proxy.h"

// Call proxy_free afterwards, even if this fails. The workers' threads do not run yet.
int proxy_init(struct proxy *proxy, struct ev_loop *loop, unsigned workers);

// Gives a worker a new loop and empty state. It frees nothing of what the worker held before.
int worker_init(struct worker *worker, struct proxy *proxy, unsigned index);

// Ends the worker's thread, and resets its connections.
void worker_stop(struct worker *worker);

// Stops accepting. `on_drained` runs from the loop once the last connection has ended.
void proxy_drain(struct proxy *proxy, void (*on_drained)(struct proxy *));

// Resets the connections that are left, and flushes the mirrors.
void proxy_free(struct proxy *proxy);
