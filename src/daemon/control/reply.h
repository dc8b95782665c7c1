// Replies on the control socket.
#pragma once

#include "daemon/request/server.h"
#include "spliced/base/json.h"

// Takes over `reply`.
void control_reply(struct request *request, json_t *reply);

// Replies with {"error": MESSAGE}.
void control_refuse(struct request *request, const char *format, ...) PRINTF_LIKE(2);
