// The clients that moved the most bytes between two looks. For the main thread.
#pragma once

#include "spliced/base/json.h"
#include "spliced/proxy/observe/client_totals.h"

// The totals at the last look, sorted by address. Starts zeroed.
struct busiest {
    struct client_totals totals;
    nanoseconds taken_at;
};

// Takes a new look. The first one has no rates, and goes by total bytes. NULL when out of memory.
json_t *busiest_describe(struct busiest *busiest, struct proxy *proxy);

void busiest_free(struct busiest *busiest);
