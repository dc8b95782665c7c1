// The options of a `tap` request. splicectl and the daemon both parse them with this.
#pragma once

#include "spliced/base/failure.h"
#include "spliced/base/json.h"

enum tap_format {
    TAP_PCAPNG,
    TAP_TEXT,
    TAP_HEX,
    TAP_RAW,
};

enum tap_direction {
    TAP_BOTH,
    TAP_CLIENT,
    TAP_SERVER,
};

extern const char *const tap_format_words[];

struct tap_options {
    enum tap_format format;
    enum tap_direction direction;
    uint64_t first; // 0: all
    uint64_t buffer;
    uint16_t port; // 0: the server's
    nanoseconds duration;
};

// Missing options get their defaults. A failure's message starts with the option's name.
int tap_options_read(json_t *request, struct tap_options *options, struct failure *failure);
