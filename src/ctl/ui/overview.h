// What `status` and `top` both show of a status reply.
#pragma once

#include "ctl/ui/field.h"

// The daemon, the paths that bytes take, and a line for each kind of trouble. A sample of `top`
// gets rates in place of totals. At most `max_lines` tell of single queues and servers.
void overview_add(struct text *out, const struct style *style, json_t *status, size_t max_lines);

// A new array of every upstream's servers, each of which is given "upstream" and "balance". NULL
// without memory.
json_t *overview_servers(json_t *status);
