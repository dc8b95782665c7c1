// A minimal HTTP server for /metrics and /healthz.
#pragma once

#include "daemon/request/server.h"

extern const struct request_protocol metrics_protocol;
