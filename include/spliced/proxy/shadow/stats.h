// The counts of a listener's shadows to one target, and the memory that their queues hold. These
// outlast reloads.
#pragma once

#include "spliced/base/counter.h"
#include "spliced/base/log.h"
#include "spliced/base/registry.h"

// How a shadow ended. From SHADOW_FIRST_FAILURE on, the shadow server missed some of its bytes.
enum shadow_end {
    SHADOW_DONE,
    SHADOW_ABORTED,
    SHADOW_CUT,
    SHADOW_NO_SERVER,
    SHADOW_CONNECT_FAILED,
    SHADOW_RESET,
    SHADOW_OVERFLOW,
    SHADOW_STALLED,
    SHADOW_EVICTED,
    SHADOW_LIMIT,
    SHADOW_NO_RESOURCES,
    SHADOW_SHUTDOWN,
    SHADOW_UPGRADE,
    SHADOW_END_COUNT,
};

#define SHADOW_FIRST_FAILURE SHADOW_NO_SERVER

const char *shadow_end_word(enum shadow_end end);

// One worker's counts, on cache lines of their own.
struct shadow_counts {
    _Alignas(CACHE_LINE) struct counter opened;
    struct counter bytes; // that the shadow server has acknowledged or, for UDP, that were sent
    struct counter teed_bytes, dropped_bytes;
    struct counter ended[SHADOW_END_COUNT];
    struct list shared_sockets; // only this worker touches them; see shadow/udp_shared.h
};

struct shadow_stats {
    struct registry_entry entry;
    char *listener, *target;
    unsigned worker_count;
    _Atomic size_t buffered;
    _Atomic nanoseconds starved_at; // when a shadow with a short queue last found the buffer full
    struct log_limit failure_log;
    struct shadow_counts counts[]; // by worker
};

struct shadow_totals {
    uint64_t open, opened, failed;
    uint64_t bytes, teed_bytes, dropped_bytes;
    uint64_t ended[SHADOW_END_COUNT];
};

void shadow_stats_registry_init(struct registry *registry);

// Finds or adds the stats. NULL when out of memory.
struct shadow_stats *shadow_stats_get(struct registry *registry, const char *listener,
                                      const char *target, unsigned worker_count);

// Counts an end, and warns of a failure.
void shadow_stats_end(struct shadow_stats *stats, unsigned worker, enum shadow_end end);

struct shadow_totals shadow_stats_totals(const struct shadow_stats *stats);
