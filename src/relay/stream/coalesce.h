// `coalesce`: wake-ups are the main cost of a paced stream, so such a direction is read in batches.
// Its socket gets a high SO_RCVLOWAT, and a timer tick fetches the bytes that stay below that mark.
// A FIN or a reset wakes the reader whatever the mark, so neither is delayed.
#pragma once

#include "spliced/relay/stream/state.h"

// Call after each read that returned bytes.
void coalesce_note_read(struct relay *relay, enum side sender, size_t length, nanoseconds now);

// Fetches the batches that are due, by calling `read_turn`.
typedef void coalesce_reader(struct relay_context *context, struct relay *relay, enum side sender);
void coalesce_tick(struct relay_context *context, struct relay *relay, coalesce_reader *read_turn);
