// A relay's timer: its timeouts, and the polls that detect what no event reports. Those are the
// end of an abort, and an error on a socket that is not being watched.
#pragma once

#include "spliced/relay/stream/state.h"

// When deadline_check must next run, or DURATION_OFF.
nanoseconds deadline_next(const struct relay_context *context, const struct relay *relay);

// May mark a side as failed. Returns why the relay must end, or CLOSE_NONE if it goes on.
enum close_reason deadline_check(const struct relay_context *context, struct relay *relay);
