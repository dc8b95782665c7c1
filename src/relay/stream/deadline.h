// What time does to a relay: timeouts, the end of an abort, and sockets that no watcher covers.
// For the relay's own use.
#pragma once

#include "spliced/relay/stream/relay.h"

// When deadline_check must next run, or DURATION_OFF.
nanoseconds deadline_next(const struct relay_context *context, const struct relay *relay);

// May mark a side as failed. Returns why the relay must end, or CLOSE_NONE if it goes on.
enum close_reason deadline_check(const struct relay_context *context, struct relay *relay);
