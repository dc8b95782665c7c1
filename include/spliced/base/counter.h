// A count that one thread writes and any thread reads. Adding costs no locked instruction.
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

struct counter {
    _Atomic uint64_t value;
};

static inline uint64_t counter_read(const struct counter *counter)
{
    return atomic_load_explicit(&counter->value, memory_order_relaxed);
}

static inline void counter_add(struct counter *counter, uint64_t amount)
{
    atomic_store_explicit(&counter->value, counter_read(counter) + amount, memory_order_relaxed);
}

static inline void counters_sum(uint64_t *sums, const struct counter *counters, size_t size)
{
    for (size_t i = 0; i < size / sizeof(*sums); i++)
        sums[i] += counter_read(&counters[i]);
}

static inline void counters_add(struct counter *counters, const uint64_t *amounts, size_t size)
{
    for (size_t i = 0; i < size / sizeof(*amounts); i++)
        counter_add(&counters[i], amounts[i]);
}

// These take one counter or an array of any shape, and uint64_t values of the same shape.
#define COUNTERS_SUM(sums, counters)                                                               \
    counters_sum((uint64_t *)&(sums), (const struct counter *)&(counters), sizeof(sums))
#define COUNTERS_ADD(counters, amounts)                                                            \
    counters_add((struct counter *)&(counters), (const uint64_t *)&(amounts), sizeof(amounts))
