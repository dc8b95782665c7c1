// The control commands that look back: `recent` and `show`.
#pragma once

#include "daemon/control/reply.h"
#include "spliced/proxy/proxy.h"

void control_list_recent(struct proxy *proxy, json_t *arguments, struct text *out);
void control_show(struct proxy *proxy, json_t *arguments, struct text *out);

// The newest bad endings, as `recent` lists them. NULL when out of memory.
json_t *recent_describe_failures(struct proxy *proxy, size_t limit);
