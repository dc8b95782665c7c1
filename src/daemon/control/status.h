// The reply to `status`.
#pragma once

#include "daemon/daemon.h"
#include "spliced/base/json.h"

// Both return NULL when out of memory.
json_t *status_describe(struct daemon *daemon);
json_t *status_describe_server(const struct server *server);
