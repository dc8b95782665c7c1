// A histogram of times. It has few buckets, because each of many servers has some.
#pragma once

#include "spliced/base/clock.h"
#include "spliced/base/counter.h"

// Each bucket's upper bound, and that bound in seconds as metrics and an upgrade's state name it.
#define HISTOGRAM_BUCKETS(X)                                                                       \
    X(250 * MICROSECOND, "0.00025")                                                                \
    X(MILLISECOND, "0.001")                                                                        \
    X(5 * MILLISECOND, "0.005")                                                                    \
    X(25 * MILLISECOND, "0.025")                                                                   \
    X(100 * MILLISECOND, "0.1")                                                                    \
    X(500 * MILLISECOND, "0.5")                                                                    \
    X(2500 * MILLISECOND, "2.5")                                                                   \
    X(10 * SECOND, "10")                                                                           \
    X(INT64_MAX, "+Inf")
#define HISTOGRAM_BUCKET_COUNT 9

struct histogram {
    struct counter buckets[HISTOGRAM_BUCKET_COUNT];
    struct counter microseconds; // the sum
};

struct histogram_totals {
    uint64_t buckets[HISTOGRAM_BUCKET_COUNT];
    uint64_t microseconds;
};

static inline const char *histogram_bound_text(size_t bucket)
{
#define X(bound, text) text,
    return (const char *const[HISTOGRAM_BUCKET_COUNT]){HISTOGRAM_BUCKETS(X)}[bucket];
#undef X
}

static inline size_t histogram_bucket_of(nanoseconds time)
{
#define X(bound, text) bound,
    static const nanoseconds bounds[HISTOGRAM_BUCKET_COUNT] = {HISTOGRAM_BUCKETS(X)};
#undef X
    size_t bucket = 0;
    while (time > bounds[bucket])
        bucket++;
    return bucket;
}

// For a histogram that only one thread writes. `time` must not be negative.
static inline void histogram_add(struct histogram *histogram, nanoseconds time)
{
    counter_add(&histogram->buckets[histogram_bucket_of(time)], 1);
    counter_add(&histogram->microseconds, (uint64_t)time / MICROSECOND);
}

static inline void histogram_add_shared(struct histogram *histogram, nanoseconds time)
{
    histogram->buckets[histogram_bucket_of(time)].value++;
    histogram->microseconds.value += (uint64_t)time / MICROSECOND;
}
