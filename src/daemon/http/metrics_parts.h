// The parts of the metrics page, each in a file of its own. Main thread only.
#pragma once

#include "spliced/proxy/proxy.h"
#include "spliced/wire/exposition.h"

void metrics_write_listeners(struct exposition *out, const struct proxy *proxy);
void metrics_write_servers(struct exposition *out, const struct proxy *proxy);
void metrics_write_relay(struct exposition *out, const struct proxy *proxy);
void metrics_write_limits(struct exposition *out, const struct proxy *proxy);
