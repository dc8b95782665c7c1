// The state of a relay's optional features. It is allocated separately, so that a plain idle
// connection stays small.
#pragma once

#include "relay/stream/gate.h"
#include "spliced/relay/stream/state.h"
#include "spliced/tls/session.h"

// For `coalesce`. A run is a series of reads with no reply and no long gap between them.
struct batching {
    nanoseconds run_began, last_read;
    nanoseconds tick_at; // 0 unless the direction is batching
    unsigned run_length;
};

struct relay_extra {
    struct file_source *file;    // replaces the server
    struct tls_session *tls[2];  // by side
    struct gate gates[2];        // by sender
    struct batching batching[2]; // by sender
    struct kernel_path *kernel;  // NULL until the sockets are in the map
    bool wants_kernel;           // the sockets have yet to enter the map
};

// Allocates relay->extra unless it exists. Returns NULL when out of memory.
static inline struct relay_extra *relay_need_extra(struct relay *relay)
{
    if (!relay->extra)
        relay->extra = calloc(1, sizeof(*relay->extra));
    return relay->extra;
}

// Whether plaintext may go straight to that side's socket, by splice or sendfile.
static inline bool extra_takes_plaintext(const struct relay_extra *extra, enum side side)
{
    return !extra->tls[side] || tls_is_offloaded(extra->tls[side]);
}

static inline bool relay_may_read(const struct relay *relay, enum side sender)
{
    const struct direction *direction = &relay->directions[sender];
    return !direction->is_at_end && !direction->pending &&
           (!relay->extra || gate_allows_read(&relay->extra->gates[sender]));
}
