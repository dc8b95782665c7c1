// Puts one direction's segments in sequence, and turns them into events. Segments that come early
// are held, within a budget that all directions share. Over the budget, the oldest hole is a gap.
#pragma once

#include "ctl/capture/flow.h"
#include "ctl/capture/heap.h"
#include "spliced/base/list.h"

struct reorder_shared {
    flow_handler *handler;
    void *context;
    struct list held; // oldest first
    size_t held_bytes, max_held_bytes;
    uint64_t holes_skipped;
};

struct reorder {
    struct reorder_shared *shared;
    struct flow *flow;
    struct heap held;
    uint64_t furthest; // the offset up to which bytes are known to have been sent
    int64_t expected;  // like `furthest`, but known from IP fragments, so it never counts a FIN
    uint32_t next_sequence;
    enum side sender;
    bool has_sequence; // `next_sequence` is known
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

// Sets the sequence number of the first byte, unless it is already known.
void reorder_set_start(struct reorder *reorder, uint32_t sequence);

// Returns 0 or -ENOMEM.
int reorder_add(struct reorder *reorder, uint32_t sequence, const struct piece *piece);

// These bytes were sent, so they are a gap if they never come.
void reorder_expect(struct reorder *reorder, uint32_t sequence, size_t length);

// The receiver has all before `sequence`, so holes there will not be filled.
void reorder_acknowledge(struct reorder *reorder, uint32_t sequence);

// Nothing before `sequence` will come any more.
void reorder_skip_to(struct reorder *reorder, uint32_t sequence, nanoseconds time);

// At the end of the stream: delivers everything that is held, with gaps.
void reorder_flush(struct reorder *reorder);

// After the flush: how many of a segment's bytes lie beyond all that came before.
uint64_t reorder_count_late(struct reorder *reorder, uint32_t sequence, size_t length);
