// Shares a thread between handshakes, which are costly, and everything else on its loop.
//
// Handshakes get a budget of time for each round of the loop. A postponed handshake reads nothing,
// so its socket stays ready and it is called again in the next round. The oldest go first.
#pragma once

#include "spliced/base/basics.h"
#include "spliced/base/clock.h"

// Starts zeroed.
struct pacing {
    uint64_t position; // in this thread's queue
    uint64_t round;    // in which it last had to wait
    unsigned steps;
    nanoseconds waiting_since, waited;
};

// Whether the handshake may take a step now. If so, pacing_end_step must follow.
bool pacing_begin_step(struct pacing *pacing, enum side peer);
void pacing_end_step(struct pacing *pacing, enum side peer);

// The time that the handshake has had to wait since the last call.
nanoseconds pacing_take_delay(struct pacing *pacing);
