// The protocol of the control socket.
#pragma once

#include "daemon/request/server.h"

extern const struct request_protocol control_protocol;
