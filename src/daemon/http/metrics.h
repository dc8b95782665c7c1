// Counters and gauges in Prometheus's text format. Every label value comes from the conf, from DNS
// or from a fixed table, never from a client.
#pragma once

#include "daemon/daemon.h"

void metrics_write(struct daemon *daemon, struct text *out);
