// `show` for a connection in a capture.
#pragma once

#include "ctl/command.h"
#include "spliced/base/json.h"

struct show_target {
    uint64_t id; // 0: the flow with this number
    bool is_udp;
    uint64_t number;
};

// Reads the invocation's files, and returns what the daemon's reply would be. On failure, prints
// why and returns NULL.
json_t *show_capture(const struct invocation *invocation, struct show_target target);
