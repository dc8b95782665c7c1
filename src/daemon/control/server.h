// The control command that drains, disables, enables or weights servers.
#pragma once

#include "daemon/control/reply.h"

void control_server(struct request *request, json_t *arguments);
