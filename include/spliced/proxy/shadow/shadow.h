// Sends a client's bytes to a second server too, and discards its answers. A shadow gets an
// unbroken start of the client's stream, and a clean end only after all of it. Real traffic never
// waits for one.
#pragma once

#include <ev.h>

#include "spliced/base/list.h"
#include "spliced/mirror/scratch.h"
#include "spliced/proxy/shadow/stats.h"

// A worker's scratch pipe. Each shadow takes one more, for its socket.
#define WORKER_SHADOW_DESCRIPTORS 2

struct connection;

// What the shadows of one worker share.
struct worker_shadows {
    struct list shadows;         // that have not ended
    struct scratch_pipe scratch; // opened when first needed
    struct shadow *holder;       // whose bytes are in it, or NULL
    size_t held;
    ev_prepare pass_on;
};

void worker_shadows_init(struct worker_shadows *lane);

// Ends every shadow; for that cause, unless it has all of its stream.
void worker_shadows_stop(struct worker_shadows *lane, enum shadow_end cause);

// Starts the shadows that select the connection. Before its relay starts.
void shadow_attach(struct connection *connection);
