// Divides the descriptor limit, so that an admitted client can always have its server socket.
#pragma once

#include "spliced/proxy/proxy.h"

// Sets the limits of connections, shadows, requests and pipes, for the proxy's conf and taps.
void capacity_apply(struct proxy *proxy);

// Fails if this many listening descriptors would leave too few for anything else.
int capacity_check_listening(const struct proxy *proxy, size_t listening, struct failure *failure);

// Warns if the kernel will cap buffers below a `socket-buffer` setting.
void capacity_check_buffers(const struct conf *conf);
