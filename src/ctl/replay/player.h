// Performs a script's steps one at a time. So each send waits until every earlier answer in the
// capture, on any connection, has arrived or timed out.
#pragma once

#include "ctl/replay/script.h"
#include "spliced/base/address.h"

#define PLAYER_ADDRESSES 8
#define PLAYER_BUFFER_SIZE (64 * KIB)

struct player {
    struct address addresses[PLAYER_ADDRESSES]; // of one server; the first that accepts is kept
    size_t address_count;
    double speed;        // 0: no pauses
    nanoseconds timeout; // how much later than recorded an answer may be
    bool compares;
    int file_fd;
    struct progress progress;

    const struct address *server; // NULL until one has accepted
    bool has_started;
    nanoseconds started_at, recorded_start;
    nanoseconds asked_at, recorded_asked_at; // the last step of any client
    uint64_t position;                       // in the file
    char expected[PLAYER_BUFFER_SIZE], actual[PLAYER_BUFFER_SIZE];
};

// Returns 0, or a negative errno if the replay cannot continue. A failure of just one flow is
// stored in its session.
int player_take(struct player *player, const struct step *step, struct failure *failure);
