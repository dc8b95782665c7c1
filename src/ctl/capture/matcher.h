// Finds a pattern in streams that come in pieces. Matches do not overlap. Neither a stream's memory
// nor the time for a piece grows with the pattern.
#pragma once

#include "ctl/capture/flow.h"
#include "ctl/capture/needle.h"

#define MAX_PATTERN 4096
#define MATCH_CONTEXT 32

struct match {
    uint64_t offset;
    struct bytes before, after; // the latter stops at the piece's end
};

// Returns whether to continue.
typedef bool match_handler(void *context, const struct flow_event *event,
                           const struct match *match);

struct matcher {
    struct needle needle;
    match_handler *handler;
    void *context;
    // KMP's failure table: for each prefix length, the longest shorter prefix that is its suffix.
    uint16_t borders[MAX_PATTERN + 1];
};

// A stream ends with `before` and then the pattern's first `matched` bytes. Zero it at a gap.
struct match_state {
    uint16_t matched, before_length;
    char before[MATCH_CONTEXT];
};

// The pattern is borrowed.
void matcher_init(struct matcher *matcher, struct bytes pattern, match_handler *handler,
                  void *context);

// Takes a FLOW_DATA event. The caller knows that no match within the event starts in its first
// `clear` bytes.
void matcher_feed(const struct matcher *matcher, struct match_state *state,
                  const struct flow_event *event, size_t clear);
