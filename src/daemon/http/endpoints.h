// The metrics port: /metrics and /healthz.
#pragma once

#include "daemon/http/site.h"

extern const struct http_site metrics_site;
