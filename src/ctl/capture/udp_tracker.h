// Sorts UDP datagrams into flows, in bounded memory. A flow is all the datagrams between two ends.
// In our own captures it is one session, since several of those may have the same ends.
#pragma once

#include "ctl/capture/flow_table.h"
#include "spliced/base/list.h"
#include "spliced/wire/capture/segment.h"

// It must not move once it is initialized.
struct udp_tracker {
    flow_handler *handler;
    void *context;
    bool joins_sections;         // see reader_join_sections
    struct hash_table table;     // has no buckets until the first datagram
    struct list open;            // the longest idle first
    size_t open_count, max_open; // above the max, the flow that has been idle longest is forgotten
    uint64_t flow_count, forgotten_count;
};

void udp_tracker_init(struct udp_tracker *tracker, size_t max_open, flow_handler *handler,
                      void *context);

// Takes a datagram or one of our event blocks. `file_offset` is that of the payload, or -1. Returns
// 0 or -ENOMEM.
int udp_tracker_add(struct udp_tracker *tracker, const struct packet *packet,
                    const struct segment *datagram, int64_t file_offset);

// The first IP fragment of this datagram has come. Until udp_tracker_note_joined, its flow counts
// it as unjoined. Returns 0 or -ENOMEM.
int udp_tracker_note_unjoined(struct udp_tracker *tracker, const struct packet *packet,
                              const struct segment *datagram);
void udp_tracker_note_joined(struct udp_tracker *tracker, const struct segment *datagram);

// Ends the flows that are left, and frees everything. Safe on a zeroed tracker.
void udp_tracker_finish(struct udp_tracker *tracker);
