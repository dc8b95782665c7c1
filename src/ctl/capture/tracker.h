// Sorts TCP segments into flows, numbered as Wireshark numbers them, in bounded memory.
#pragma once

#include "ctl/capture/flow_table.h"
#include "ctl/capture/reorder.h"
#include "spliced/wire/capture/segment.h"

struct tracker_limits {
    size_t open;           // above this, the flow that has been idle longest is forgotten
    size_t ended;          // flows remembered so that their late packets start no new one
    size_t held_bytes;     // of segments that wait for a missing one
    size_t fragment_bytes; // of IP fragments that wait, for the decoder
};

#define TRACKER_LIMITS ((struct tracker_limits){256 * KIB, 64 * KIB, 64 * MIB, 32 * MIB})
#define TRACKER_LOSS_SLOTS 4093

// It must not move once it is initialized.
struct tracker {
    struct reorder_shared shared;
    struct tracker_limits limits;
    bool joins_sections; // see reader_join_sections
    struct hash_table table;
    struct list open, reset, ended; // each with the longest idle first
    size_t open_count, ended_count; // reset ones count as open
    uint64_t segment_count; // the decoder adds the UDP datagrams, which use up IPv4's ids too
    uint64_t flow_count, forgotten_count;
    uint64_t late_bytes; // left out, since their flows had ended
    struct tracker_loss {
        uint64_t position;
        uint32_t route;
    } losses[TRACKER_LOSS_SLOTS]; // the latest on each route
};

// These return 0 or -ENOMEM. `file_offset` is that of the payload, or -1.
int tracker_init(struct tracker *tracker, struct tracker_limits limits, flow_handler *handler,
                 void *context);
int tracker_add(struct tracker *tracker, const struct packet *packet, const struct segment *segment,
                int64_t file_offset);

// A packet of an unknown flow was lost on this route, when `segment_count` was at `position`.
void tracker_note_loss(struct tracker *tracker, uint32_t route, uint64_t position);

// Ends the flows that are left, with their last events, and frees everything. Safe on a zeroed
// tracker.
void tracker_finish(struct tracker *tracker);
