#include "tls/pacing.h"

#include "spliced/tls/session.h"

// Within these bounds, handshakes get as much time as all other work took, so neither starves.
#define MIN_BUDGET (2 * MILLISECOND)
#define MAX_BUDGET (100 * MILLISECOND)
// The loop runs callbacks in any order, so this many at the head of the queue count as equally old.
#define MIN_WINDOW 64
#define FEW_CLIENTS 8
// A handshake that has begun keeps its position for this many steps.
#define USUAL_STEPS 4
// A longer wait could run into a timeout, for which the server would be blamed.
#define MAX_SERVER_WAIT (100 * MILLISECOND)

static _Thread_local struct {
    uint64_t round, last_position, window_end;
    nanoseconds budget, spent[2], step_began_at;
    bool was_behind;
    // About the handshakes that have had to wait in this round.
    uint64_t waiting_clients, first_position;
    nanoseconds first_wait_at, spent_since;
} queue = {.round = 1, .window_end = UINT64_MAX, .budget = MIN_BUDGET};

static void begin_round(nanoseconds now)
{
    nanoseconds others_took = now - queue.first_wait_at - queue.spent_since;
    queue.round++;
    queue.budget = MIN(MAX(others_took, MIN_BUDGET), MAX_BUDGET);
    queue.window_end = queue.waiting_clients > 0
                           ? queue.first_position + MAX(MIN_WINDOW, queue.waiting_clients / 8)
                           : UINT64_MAX;
    queue.was_behind = queue.waiting_clients > FEW_CLIENTS;
    queue.spent[SIDE_CLIENT] = queue.spent[SIDE_SERVER] = 0;
    queue.waiting_clients = 0;
    queue.first_wait_at = 0;
}

static void wait_for_next_round(struct pacing *pacing, enum side peer, nanoseconds now)
{
    pacing->round = queue.round;
    if (!pacing->waiting_since)
        pacing->waiting_since = now;
    if (!queue.first_wait_at) {
        queue.first_wait_at = now;
        queue.spent_since = 0;
    }
    if (peer == SIDE_CLIENT &&
        (queue.waiting_clients++ == 0 || pacing->position < queue.first_position))
        queue.first_position = pacing->position;
}

static bool may_step(const struct pacing *pacing, enum side peer, nanoseconds now)
{
    bool is_in_budget = queue.spent[peer] < queue.budget;
    if (peer == SIDE_CLIENT)
        return is_in_budget && pacing->position < queue.window_end;
    return is_in_budget || (pacing->waiting_since && now - pacing->waiting_since > MAX_SERVER_WAIT);
}

static void end_wait(struct pacing *pacing, nanoseconds now)
{
    if (pacing->waiting_since && pacing->steps < USUAL_STEPS)
        pacing->waited += now - pacing->waiting_since;
    pacing->waiting_since = 0;
}

bool pacing_begin_step(struct pacing *pacing, enum side peer)
{
    nanoseconds now = clock_now();
    // A handshake that was postponed in this round is back, so a new round has begun.
    if (pacing->round == queue.round)
        begin_round(now);
    if (peer == SIDE_CLIENT && !pacing->position)
        pacing->position = queue.last_position + 1;
    // After an upgrade, a new thread continues from the positions that the old thread assigned.
    queue.last_position = MAX(queue.last_position, pacing->position);
    if (!may_step(pacing, peer, now)) {
        wait_for_next_round(pacing, peer, now);
        return false;
    }
    end_wait(pacing, now);
    queue.step_began_at = now;
    return true;
}

void pacing_end_step(struct pacing *pacing, enum side peer)
{
    nanoseconds took = clock_now() - queue.step_began_at;
    queue.spent[peer] += took;
    queue.spent_since += took;
    if (++pacing->steps >= USUAL_STEPS)
        pacing->position = 0;
}

nanoseconds pacing_take_delay(struct pacing *pacing)
{
    if (pacing->waiting_since) {
        nanoseconds now = clock_now();
        end_wait(pacing, now);
        pacing->waiting_since = now;
    }
    nanoseconds waited = pacing->waited;
    pacing->waited = 0;
    return waited;
}

bool tls_clients_are_waiting(void)
{
    return queue.was_behind || queue.waiting_clients > FEW_CLIENTS;
}
