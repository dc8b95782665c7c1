#include "decode/pairing.h"

#define TURNS_FOR_OVERLAPPING_CLIENT 4
#define PAUSE ((nanoseconds)1000 * 1000 * 1000)

struct pairing pairing_start(struct exchange *exchange, bool has_start, unsigned turns_needed)
{
    return (struct pairing){.exchange = exchange,
                            .turns_needed = turns_needed,
                            .turns_left = has_start ? 0 : turns_needed};
}

static void become_unsure(struct pairing *pairing)
{
    pairing->turns_left = pairing->turns_needed;
    pairing->turn.is_spoiled = true;
}

static void end_turn(struct pairing *pairing, bool has_paused)
{
    const struct turn *turn = &pairing->turn;
    bool is_telling = !pairing->client_overlaps || turn->overlaps || has_paused ||
                      turn->requests != pairing->last_turn_requests;
    if (pairing->turns_left && turn->requests && !turn->is_spoiled && is_telling)
        pairing->turns_left -= MIN(pairing->turns_left, has_paused ? 2U : 1U);
    pairing->last_turn_requests = turn->requests;
}

static void note_overlap(struct pairing *pairing)
{
    pairing->turn.overlaps = true;
    pairing->client_overlaps = true;
    pairing->turns_needed = TURNS_FOR_OVERLAPPING_CLIENT;
    if (pairing->turns_left)
        pairing->turns_left = pairing->turns_needed;
}

void pairing_open(struct pairing *pairing, struct open_request *open, nanoseconds time,
                  bool is_mid_answer)
{
    if (pairing->exchange->count == 0) {
        if (is_mid_answer && pairing->turns_left)
            become_unsure(pairing);
        bool has_paused = pairing->last_answer_at && time > pairing->last_answer_at &&
                          time - pairing->last_answer_at >= PAUSE;
        end_turn(pairing, has_paused);
        pairing->turn = (struct turn){0};
    } else if (pairing->turn.answers) {
        note_overlap(pairing);
    }
    pairing->turn.requests++;
    if (!exchange_open(pairing->exchange, open, time))
        pairing_lose(pairing, SIDE_SERVER);
}

bool pairing_is_sure(const struct pairing *pairing)
{
    return pairing->exchange->first && (!pairing->turns_left || pairing->sure_requests);
}

void pairing_answer(struct pairing *pairing, enum request_result result, nanoseconds time)
{
    pairing->last_answer_at = time;
    if (!pairing->exchange->first) {
        become_unsure(pairing);
        return;
    }
    exchange_report_first(pairing->exchange, pairing_is_sure(pairing) ? result : REQUEST_UNPAIRED,
                          time);
    pairing->turn.answers++;
    if (pairing->sure_requests)
        pairing->sure_requests--;
}

void pairing_lose(struct pairing *pairing, enum side sender)
{
    if (sender == SIDE_SERVER) {
        exchange_report_all(pairing->exchange, REQUEST_UNPAIRED);
        pairing->sure_requests = 0;
    } else if (!pairing->turns_left) {
        pairing->sure_requests = pairing->exchange->count;
    }
    become_unsure(pairing);
}

void pairing_end(struct pairing *pairing)
{
    if (!pairing_is_sure(pairing))
        exchange_report_all(pairing->exchange, REQUEST_UNPAIRED);
}
