// The control command that starts a tap. The capture goes into a pipe, whose other end the client
// gets with the first reply, so the daemon opens no path of the client's. The tap lasts until the
// client sends anything more or closes, and a second reply then gives the totals.
#pragma once

#include "daemon/control/control.h"
#include "spliced/proxy/proxy.h"

void control_tap(struct request *request, json_t *arguments);

// For `status`.
json_t *control_describe_taps(const struct proxy *proxy);

// Their clients are told the reason, a static word.
void control_stop_taps(struct proxy *proxy, const char *reason);
