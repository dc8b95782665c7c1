// The control command that lists totals by client address.
#pragma once

#include "daemon/control/connections.h"

void control_list_clients(struct proxy *proxy, json_t *arguments, struct text *out);
