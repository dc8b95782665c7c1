#include "decode/postgres_pairing.h"

#define SURE_SILENCE ((nanoseconds)1000 * 1000 * 1000)
#define MAX_DOUBLINGS 6

static void end_round(struct pg_pairing *pairing, nanoseconds time)
{
    uint64_t least_syncs = pairing->client_overlaps ? pairing->most_owed : 1;
    if (pairing->state != PG_PAIRING_SURE) {
        pairing->rounds += pairing->round_syncs >= least_syncs;
        bool is_sure =
            pairing->rounds >= 2U << pairing->misfits || time >= pairing->ready_at + SURE_SILENCE;
        pairing->state = is_sure ? PG_PAIRING_SURE : PG_PAIRING_TRIAL;
    }
    pairing->round_syncs = pairing->round_readies = 0;
}

void pg_pairing_note_request(struct pg_pairing *pairing, bool is_sync, nanoseconds time)
{
    if (pairing->owed == 0 && pairing->client_has_synced && pairing->server_is_ready)
        end_round(pairing, time);
    else if (pairing->owed && pairing->round_readies && pairing->client_has_synced)
        pairing->client_overlaps = true;
    pairing->client_has_synced = is_sync;
    pairing->owed += is_sync;
    pairing->round_syncs += is_sync;
    pairing->most_owed = MAX(pairing->most_owed, pairing->owed);
}

void pg_pairing_note_answer(struct pg_pairing *pairing, bool is_ready, nanoseconds time)
{
    pairing->server_is_ready = is_ready;
    if (!is_ready)
        return;
    pairing->ready_at = time;
    pairing->round_readies++;
    pg_pairing_forget_sync(pairing);
}

void pg_pairing_forget_sync(struct pg_pairing *pairing)
{
    pairing->owed -= pairing->owed > 0;
}

static void lose(struct pg_pairing *pairing)
{
    pairing->state = PG_PAIRING_LOST;
    pairing->was_lost = true;
    pairing->rounds = 0;
}

void pg_pairing_note_misfit(struct pg_pairing *pairing)
{
    pairing->misfits += pairing->state == PG_PAIRING_TRIAL && pairing->misfits < MAX_DOUBLINGS;
    lose(pairing);
}

void pg_pairing_note_gap(struct pg_pairing *pairing)
{
    lose(pairing);
    pairing->owed = pairing->round_syncs = pairing->round_readies = 0;
    pairing->client_has_synced = true;
    pairing->server_is_ready = false;
}
