// Turns captured packets into TCP segments and UDP datagrams for their trackers, and counts what it
// has to leave out.
#pragma once

#include "ctl/capture/fragments.h"
#include "ctl/capture/skipped.h"
#include "ctl/capture/tracker.h"
#include "ctl/capture/udp_tracker.h"

// It must not move once it is initialized.
struct decoder {
    struct tracker *tracker;
    struct udp_tracker *udp_tracker;
    struct fragments fragments;
    struct skipped skipped;
    uint64_t broken, unknown_links;
    uint16_t unknown_link;
};

void decoder_init(struct decoder *decoder, struct tracker *tracker,
                  struct udp_tracker *udp_tracker);

// `file_offset` is that of the frame, or -1. Returns 0 or -ENOMEM.
int decoder_add(struct decoder *decoder, const struct packet *packet, int64_t file_offset);

// Call it before tracker_finish. Safe on a zeroed decoder.
void decoder_finish(struct decoder *decoder);
