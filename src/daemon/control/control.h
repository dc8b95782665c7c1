// The control socket: a request is one line of JSON, and so is its reply. See docs/control.md.
#pragma once

#include "daemon/request/server.h"
#include "spliced/base/json.h"

extern const struct request_protocol control_protocol;

// Releases `reply`.
void control_reply(struct request *request, json_t *reply);
void control_refuse(struct request *request, const char *format, ...) PRINTF_LIKE(2);
