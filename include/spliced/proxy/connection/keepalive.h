// Keepalive on a server's socket takes four system calls, which a short connection never needs.
// While connections come quickly, it is set a moment later, on those that are still open.
#pragma once

#include "spliced/proxy/worker.h"

void keepalive_sweep_init(struct keepalive_sweep *sweep);

// Once the server is connected: sets keepalive now, or marks the connection as owing it.
struct stream;
void keepalive_arrange(struct stream *stream, nanoseconds now);

void keepalive_set_if_owed(struct stream *stream);
