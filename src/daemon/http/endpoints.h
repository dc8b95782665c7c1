// The HTTP that /metrics and /healthz need.
#pragma once

#include "daemon/request/server.h"

extern const struct request_protocol metrics_protocol;
