// Applies a listener's rules and limits to a client, once its real address is known.
#pragma once

#include "spliced/proxy/connection/connection.h"

// Returns CLOSE_NONE, or why the client is refused. `waited` is how long ago the client connected.
// Either way, connection_leave_limits releases whatever was counted.
enum close_reason admission_enter(struct connection *connection, const struct listen_conf *conf,
                                  nanoseconds waited);
