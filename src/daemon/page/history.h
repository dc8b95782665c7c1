// The last ten minutes' traffic, for the status page's graphs. For the main thread.
#pragma once

#include "spliced/base/json.h"
#include "spliced/proxy/proxy.h"

#define HISTORY_STEP (5 * SECOND)
#define HISTORY_POINTS 120

enum history_series {
    SERIES_CONNECTIONS, // a gauge; the others are counters
    SERIES_ACCEPTED,
    SERIES_CLIENT_BYTES,
    SERIES_SERVER_BYTES,
    SERIES_ERRORS,
    SERIES_COUNT,
};

// Starts zeroed.
struct history {
    struct history_sample {
        nanoseconds taken_at;
        uint64_t values[SERIES_COUNT];
    } samples[HISTORY_POINTS + 1]; // oldest first; a point lies between two samples
    size_t count;
};

void history_sample(struct history *history, struct proxy *proxy);

// The time until the next sample is due.
nanoseconds history_time_left(const struct history *history);

json_t *history_describe(const struct history *history);

struct state;
struct state_codec;
void history_save(struct history *history, struct state_codec *codec);
void history_load(struct history *history, struct state *state);
