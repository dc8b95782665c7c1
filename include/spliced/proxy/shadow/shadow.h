// A shadow sends a client's bytes to a second server too, and discards that server's answers.
#pragma once

#include "spliced/proxy/connection/connection.h"

void worker_shadows_init(struct worker_shadows *shared);

// Ends every shadow of a worker with `cause`. One that has sent its whole stream counts as done.
void worker_shadows_stop(struct worker_shadows *shared, enum shadow_end cause);

// Starts the shadows that select the connection. Call it before the relay starts.
void shadow_attach(struct connection *connection);
