// Sums of the workers' counters, for the main thread. They include open connections.
#pragma once

#include "spliced/proxy/listen/listener.h"

struct listener_totals {
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments form a declaration.
#define PLAIN(member, ...) uint64_t member;
#define ARRAY(member, size, ...) uint64_t member size;
    LISTENER_COUNTERS(PLAIN, ARRAY)
#undef PLAIN
#undef ARRAY
    // NOLINTEND(bugprone-macro-parentheses)
    uint64_t open;
    uint64_t bytes[2][PATH_COUNT];
    uint64_t connects[CONNECT_BUCKET_COUNT];
    uint64_t connect_nanoseconds;
    uint64_t datagrams[2]; // by sender
    uint64_t dropped_datagrams[DROP_REASON_COUNT];
    bool has_datagrams; // the listener serves UDP, or has counted a datagram
};

struct proxy_totals {
    uint64_t open;
    uint64_t bytes[PATH_COUNT]; // includes listeners that were removed from the conf
    uint64_t calls[CALL_COUNT];
    uint64_t pipes_in_use, pipes_idle;
    uint64_t fallbacks[SHORTAGE_COUNT], fallback_bytes[SHORTAGE_COUNT];
    uint64_t accept_pauses, sockmap_refusals;
};

struct listener_totals listener_totals(const struct listener *listener);
struct proxy_totals proxy_totals(const struct proxy *proxy);
