// Applies a listener's rules and limits to a client, once its real address is known.
#pragma once

#include "spliced/proxy/connection/connection.h"

// Returns CLOSE_NONE, or why the client is refused.
enum close_reason admission_enter(struct connection *connection, const struct listen_conf *conf);

// Gives back whatever admission_enter counted.
void admission_leave(struct connection *connection);
