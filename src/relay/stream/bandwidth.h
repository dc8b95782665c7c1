// `bandwidth`: a direction reads a little at a time, and its gate is closed in between.
#pragma once

#include "spliced/relay/stream/state.h"

// How much of `wanted` one read may take.
size_t bandwidth_allowance(const struct relay *relay, size_t wanted);

// After each read of a relay that has a limit.
void bandwidth_note_read(struct relay *relay, enum side sender, size_t length, nanoseconds now);
