// Reassembles IPv4 and IPv6 fragments, in bounded memory. If fragments overlap, bytes that are
// already joined to the packet's start are kept. Otherwise, the fragment with the lower offset
// wins.
#pragma once

#include "spliced/base/hash_table.h"
#include "spliced/base/list.h"
#include "spliced/wire/capture/segment.h"

// Reports a packet that stayed incomplete, and whose flow is unknown. `position` is the value that
// was passed with its latest fragment.
typedef void fragments_loss_handler(void *context, uint32_t route, uint64_t position);

// It must not move once it is initialized.
struct fragments {
    fragments_loss_handler *on_loss;
    void *context;
    struct hash_table table;       // has no buckets until the first fragment
    struct list waiting, complete; // oldest first; complete ones stay a while, to detect duplicates
    size_t complete_count;
    size_t held_bytes, max_held_bytes;
    uint64_t incomplete, conflicting; // packets dropped, and those whose fragments disagree
};

// An IP packet's payload, from its start up to the first hole. Valid until the next call.
struct joined {
    struct datagram *datagram; // NULL if the fragment was a duplicate
    struct bytes bytes;
    size_t old_length; // how many of the bytes earlier calls returned
    size_t whole;      // the packet's length; a lower bound until it is complete
    bool is_complete;
    bool was_identified; // by fragments_identify, after an earlier call
};

void fragments_init(struct fragments *fragments, size_t max_held_bytes,
                    fragments_loss_handler *on_loss, void *context);

// Takes a SEGMENT_FRAGMENT, whose bytes may be an earlier call's. Returns 0, -EINVAL or -ENOMEM.
int fragments_add(struct fragments *fragments, const struct dissection *dissection,
                  nanoseconds time, uint64_t position, struct joined *joined);

// Marks that the caller knows the packet's flow, and will report a loss itself.
void fragments_identify(struct datagram *datagram);

// Drops the packets that have waited too long.
void fragments_expire(struct fragments *fragments, nanoseconds now);

// Drops the rest, and frees everything. Safe on a zeroed struct.
void fragments_finish(struct fragments *fragments);
