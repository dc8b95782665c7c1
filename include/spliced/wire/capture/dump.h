// Captures for people to read. Each event is one line that starts with its time. The payload
// follows on indented lines, so a peer can neither forge an event nor control a terminal.
#pragma once

#include "spliced/wire/capture/capture.h"

// A line of payload to a line, with control bytes and all beyond ASCII escaped.
extern const struct capture_format capture_text;

// Sixteen bytes to a line, after their stream offset and before their ASCII.
extern const struct capture_format capture_hex;
