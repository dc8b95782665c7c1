// A tail is a connection's last bytes in each direction, with their times and order. It has a ring
// for each direction, in which every read is followed by a trailer. So a write touches only the
// ring's head, and a reader walks backwards from there.
//
// A tail holds no pointer, and an upgrade passes it on as it is: see TAIL_STORE_LAYOUT.
#pragma once

#include "spliced/base/json.h"

enum tail_entry {
    TAIL_DATA,
    TAIL_SPLICED, // bytes that never were in memory
    TAIL_MISSED,  // bytes that were not shown to us
    TAIL_END,     // of the sender's stream
};

// Starts zeroed. Arrays are indexed by sender.
struct tail_state {
    uint64_t offsets[2]; // of the next byte
    nanoseconds last_at; // no two entries have the same time, so times give the order
    uint32_t heads[2], filled[2];
    uint8_t open_gaps[2]; // TAIL_SPLICED or TAIL_MISSED while no data has followed it
};

struct tail {
    struct tail_state *state;
    char *rings; // tail_memory(size) bytes
    size_t size; // how many bytes of each direction are kept
};

size_t tail_memory(size_t size);

// `bytes` is used only for TAIL_DATA. Bytes skipped before `offset` become a gap.
void tail_add(struct tail tail, enum side sender, enum tail_entry kind, nanoseconds time,
              uint64_t offset, const void *bytes, uint64_t length);

// Adds "conversation" and "finishes" to `out`, as json_with does. Their times count from `start`.
// `totals` is how many bytes each side has sent.
json_t *tail_describe(json_t *out, struct tail tail, nanoseconds start, const uint64_t totals[2]);
