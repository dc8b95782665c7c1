#include "relay/stream/bandwidth.h"

#include "relay/stream/extra.h"

#define STEP (20 * MILLISECOND)

size_t bandwidth_allowance(const struct relay *relay, size_t wanted)
{
    uint64_t rate = relay->conf->bandwidth;
    return rate ? (size_t)MIN(wanted, MAX(rate / (SECOND / STEP), 1)) : wanted;
}

// A direction may fall one step behind its rate and catch up, which covers a late timer.
void bandwidth_note_read(struct relay *relay, enum side sender, size_t length, nanoseconds now)
{
    nanoseconds *until = &relay_extra(relay)->paused_until[sender];
    *until =
        MAX(*until, now - STEP) + (nanoseconds)(length * (uint64_t)SECOND / relay->conf->bandwidth);
    relay->directions[sender].is_paused = *until > now;
}
