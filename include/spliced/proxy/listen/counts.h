// What the workers count for each listener.
#pragma once

#include "spliced/relay/stream/relay.h"

#define CONNECT_BUCKET_COUNT 12

// The upper bounds of the histogram of connect times. The last is DURATION_OFF.
extern const nanoseconds connect_bucket_bounds[CONNECT_BUCKET_COUNT];

// One worker's counts, on cache lines of their own.
struct listener_counts {
    _Alignas(CACHE_LINE) struct relay_counts relay;
    struct counter accepted, fallbacks;
    struct counter tls_sessions[2][2]; // by side, and by whether the kernel encrypts
    struct counter tls_resumed[2];
    struct counter closed[CLOSE_REASON_COUNT];
    struct counter connects[CONNECT_BUCKET_COUNT];
    struct counter connect_nanoseconds;
};

void listener_count_connect(struct listener_counts *counts, nanoseconds time);
