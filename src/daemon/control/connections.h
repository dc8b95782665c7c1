// The control commands that list and reset live connections.
#pragma once

#include "daemon/control/reply.h"
#include "spliced/proxy/observe/filter.h"

// Reads the request's "filter". The strings in `filter` point into `arguments`.
int control_read_filter(const struct proxy *proxy, json_t *arguments, struct filter *filter,
                        struct failure *failure);

void control_list_connections(struct proxy *proxy, json_t *arguments, struct text *out);
void control_kill(struct request *request, json_t *arguments);
