// A gate pauses one direction of a relay until a given time, and records why.
#pragma once

#include "spliced/base/basics.h"
#include "spliced/base/clock.h"

enum gate_reason {
    GATE_BANDWIDTH = 1 << 0, // the direction is ahead of its `bandwidth`; stops reads
    GATE_KERNEL = 1 << 1,    // earlier bytes are still in the kernel path; stops reads and writes
};

// A zeroed gate is open.
struct gate {
    unsigned reasons;  // a set of enum gate_reason; empty while the gate is open
    nanoseconds until; // kept when the gate opens, because `bandwidth` counts on from it
};

// A reason may move its own end either way, but never shortens a pause that has another reason.
static inline void gate_close(struct gate *gate, enum gate_reason reason, nanoseconds until)
{
    gate->until = gate->reasons & ~(unsigned)reason ? MAX(gate->until, until) : until;
    gate->reasons |= reason;
}

static inline void gate_open_if_due(struct gate *gate, nanoseconds now)
{
    if (now >= gate->until)
        gate->reasons = 0;
}

static inline bool gate_allows_read(const struct gate *gate)
{
    return gate->reasons == 0;
}

static inline bool gate_allows_write(const struct gate *gate)
{
    return !(gate->reasons & GATE_KERNEL);
}

// The end of the pause, or 0 if the gate is open. An upgrade saves this value as "rests_until".
static inline nanoseconds gate_paused_until(const struct gate *gate)
{
    return gate->reasons ? gate->until : 0;
}

// The saved state has no reason, so the caller supplies it.
static inline struct gate gate_restore(enum gate_reason reason, nanoseconds until, nanoseconds now)
{
    // No real pause is longer, because `bandwidth` allows at least one byte a second.
    struct gate gate = {reason, MIN(until, now + MINUTE)};
    gate_open_if_due(&gate, now);
    return gate;
}
