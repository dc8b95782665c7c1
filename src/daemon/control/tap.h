// The control command that starts a tap. The capture goes into a pipe. The first reply passes the
// pipe's read end to the client, so the daemon never opens a path that a client names. The tap
// lasts until the client closes or sends anything more. A second reply then has the totals.
#pragma once

#include "daemon/control/reply.h"
#include "spliced/proxy/proxy.h"

void control_tap(struct request *request, json_t *arguments);

// For `status`.
json_t *control_describe_taps(const struct proxy *proxy);

// Ends every tap, and tells its client the reason. `reason` must be a string constant.
void control_stop_taps(struct proxy *proxy, const char *reason);
