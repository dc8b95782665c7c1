// Shares out the descriptor limit, so that an admitted client can always have its server socket.
#pragma once

#include "spliced/proxy/plan.h"

// Sets the proxy's connection limit and pipe budget.
void capacity_apply(const struct plan *plan);

// Warns if the kernel will give less than a `socket-buffer` allows.
void capacity_check_buffers(const struct conf *conf);
