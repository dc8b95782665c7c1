// Puts one direction's segments in order, and turns them into events. Segments that come early are
// held, within a budget that all directions share; past it, the oldest hole becomes a gap.
#pragma once

#include "ctl/capture/flow.h"
#include "ctl/capture/heap.h"
#include "spliced/base/list.h"

struct reorder_shared {
    flow_handler *handler;
    void *context;
    struct list held; // oldest first
    size_t held_bytes, max_held_bytes;
    uint64_t holes_given_up;
};

struct reorder {
    struct reorder_shared *shared;
    struct flow *flow;
    struct heap held;
    uint64_t furthest; // the offset up to which bytes are known to have been sent
    int64_t expected;  // the same by IP fragments, where the last number is never a FIN
    uint32_t next_sequence;
    enum side sender;
    bool is_placed; // `next_sequence` is known
    bool is_in_gap;
};

struct piece {
    struct bytes bytes;
    size_t missing; // after the bytes
    int64_t file_offset;
    nanoseconds time;
    bool is_last;
};

void reorder_init(struct reorder *reorder, struct reorder_shared *shared, struct flow *flow,
                  enum side sender);

// Says which sequence number the first byte has, unless that is known.
void reorder_place(struct reorder *reorder, uint32_t sequence);

// Returns 0 or -ENOMEM.
int reorder_add(struct reorder *reorder, uint32_t sequence, const struct piece *piece);

// These bytes were sent, so they are a gap if they never come.
void reorder_expect(struct reorder *reorder, uint32_t sequence, size_t length);

// The receiver has all before `sequence`, so holes there will not be filled.
void reorder_acknowledge(struct reorder *reorder, uint32_t sequence);

// Nothing before `sequence` will come any more.
void reorder_skip_to(struct reorder *reorder, uint32_t sequence, nanoseconds time);

// Nothing will come any more: gives all that is held, with gaps.
void reorder_flush(struct reorder *reorder);

// After the flush: how many of a segment's bytes lie beyond all that came before.
uint64_t reorder_count_late(struct reorder *reorder, uint32_t sequence, size_t length);
