// `coalesce`: on a paced stream the cost is wake-ups, so such a direction is read in batches. Its
// socket gets a high low-water mark, and what stays below that is fetched at the next tick. For
// the relay's own use.
#pragma once

#include "spliced/relay/stream/relay.h"

struct batching {
    nanoseconds run_began, last_read; // of reads with no answer and no pause between them
    nanoseconds tick_at;              // 0 unless it is batching
    unsigned run_length;
};

// After each read that brought bytes.
void coalesce_note_read(struct relay *relay, enum side sender, size_t length, nanoseconds now);

// Fetches the batches that are due.
void coalesce_tick(struct relay_context *context, struct relay *relay);
