// What `status` and `top` both show of a status reply.
#pragma once

#include "ctl/ui/field.h"

// Adds the daemon's state, the paths that bytes take, and a line for each kind of problem. A sample
// of `top` shows rates instead of totals. Queues and down servers get at most `max_lines` lines.
void overview_add(struct text *out, const struct style *style, json_t *status, size_t max_lines);

// Returns a new array of every upstream's servers, with "upstream" and "balance" added to each.
// Returns NULL if out of memory.
json_t *overview_servers(json_t *status);

// The listeners that count datagrams, each with the sums "dropped" and, in a sample of `top`,
// "dropped_per_second". NULL when out of memory.
json_t *overview_udp_listeners(json_t *status);
