// Decides whether the next answer belongs to the oldest request that was seen.
//
// Each Query, FunctionCall and Sync gets one ReadyForQuery. A round runs from one moment at which
// all that were seen have theirs to the next. After a join or a gap, unseen ones may be open too.
// Pairing is sure again after two rounds, if every answer in the second fitted its request, or
// after a round and a second of silence that the client ends. Each misfit doubles the rounds
// needed. If the client is known to send amid its answers, only a round that drains its deepest
// pipeline counts. One case cannot be told from the bytes: a client that, ever since the join, has
// sent exactly one more request of the same kind for each answer, while others were open.
#pragma once

#include "spliced/base/basics.h"
#include "spliced/base/clock.h"

enum pg_pairing_state {
    PG_PAIRING_SURE,
    PG_PAIRING_LOST,  // requests are not kept
    PG_PAIRING_TRIAL, // answers are checked against requests, but not reported as theirs
};

// A zeroed one is at the start of a connection.
struct pg_pairing {
    enum pg_pairing_state state;
    uint64_t owed, most_owed; // ReadyForQuery messages; at least this many
    uint64_t round_syncs, round_readies;
    unsigned rounds, misfits;
    bool client_has_synced, server_is_ready; // by the last message of each
    bool client_overlaps, was_lost;
    nanoseconds ready_at;
};

void pg_pairing_note_request(struct pg_pairing *pairing, bool is_sync, nanoseconds time);
void pg_pairing_note_answer(struct pg_pairing *pairing, bool is_ready, nanoseconds time);

// For a Sync that the server does not answer after all.
void pg_pairing_forget_sync(struct pg_pairing *pairing);

void pg_pairing_note_misfit(struct pg_pairing *pairing);
void pg_pairing_note_gap(struct pg_pairing *pairing);
