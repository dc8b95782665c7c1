#include "relay/stream/bandwidth.h"

#include "relay/stream/extra_state.h"
#include "spliced/relay/stream/timing.h"

#define STEP (20 * MILLISECOND)

size_t bandwidth_allowance(const struct relay *relay, size_t wanted)
{
    uint64_t rate = relay->conf->bandwidth;
    return rate ? (size_t)MIN(wanted, MAX(rate / (SECOND / STEP), 1)) : wanted;
}

// A direction may fall one step behind its rate and catch up, which covers a late timer.
void bandwidth_note_read(struct relay *relay, enum side sender, size_t length, nanoseconds now)
{
    struct gate *gate = &relay->extra->gates[sender];
    nanoseconds cost = (nanoseconds)(length * (uint64_t)SECOND / relay->conf->bandwidth);
    gate_close(gate, GATE_BANDWIDTH, MAX(gate->until, now - STEP) + cost);
    relay_note_held(relay, now, gate->until);
    gate_open_if_due(gate, now);
}
