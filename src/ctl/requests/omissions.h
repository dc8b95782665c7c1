// Counts what could not be decoded, and tells the user why and what to do.
#pragma once

#include "spliced/decode/conversation.h"

struct omissions {
    uint64_t connections, requests, selected; // what was decoded, to compare with
    uint64_t unanswered, unpaired;
    uint64_t skipped_bytes, lost_bytes;
    uint64_t opaque[OPAQUE_UNKNOWN + 1]; // connections, by reason
    uint64_t udp_flows, filtered_flows, one_sided_flows, evicted_flows;
    bool ran_out_of_memory;
};

// Adds a line, if any connections have this reason.
void omissions_describe_opaque(const struct omissions *omissions, enum opaque_reason reason,
                               struct text *out);

// Writes the summary to standard error.
void omissions_print(const struct omissions *omissions);
