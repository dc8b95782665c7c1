// Human-readable capture formats. Each event is one line that starts with its time. The payload
// follows on indented lines, so a peer can neither forge an event nor control a terminal.
#pragma once

#include "spliced/wire/capture/capture.h"

// One line for each line of payload. Control bytes and non-ASCII bytes are escaped.
extern const struct capture_format capture_text;

// A hex dump. Each line has the stream offset, 16 bytes in hex, and the same bytes in ASCII.
extern const struct capture_format capture_hex;
