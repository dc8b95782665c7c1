// What the workers count for each listener.
#pragma once

#include "spliced/relay/datagram/counts.h"
#include "spliced/relay/stream/relay.h"

// The list of a listener's counters. It feeds the workers' storage, the sums, the state of an
// upgrade and /metrics, where the rows appear in this order.
//
//   PLAIN(member, key, metric, help)  is one number. `key` names it in the state and in `status`.
//   ARRAY(member, size, metric, help) has labels. It also needs a write_MEMBER in
//                                     metrics_listeners.c, and its keys in
//                                     upgrade/records/counts.c.
//
// To add a plain counter, add a row, and call counter_add on the member.
#define LISTENER_COUNTERS(PLAIN, ARRAY)                                                            \
    PLAIN(accepted, "accepted", "spliced_connections_accepted_total", "Connections accepted.")     \
    ARRAY(closed, [CLOSE_REASON_COUNT], "spliced_connections_closed_total",                        \
          "Connections that have ended.")                                                          \
    PLAIN(fallbacks, "fallbacks", "spliced_connections_fallback_total",                            \
          "Connections sent to the fallback.")                                                     \
    /* By side, and by whether the kernel encrypts. */                                             \
    ARRAY(tls_sessions, [2][2], "spliced_tls_sessions_total", "TLS handshakes completed.")         \
    ARRAY(tls_resumed, [2], "spliced_tls_resumed_total", "TLS handshakes that resumed a session.")

// For a use of the list that leaves out one kind of row.
#define SKIP_COUNTER(...)

#define CONNECT_BUCKET_COUNT 12

// The upper bounds of the histogram of connect times. The last is DURATION_OFF.
extern const nanoseconds connect_bucket_bounds[CONNECT_BUCKET_COUNT];

// One worker's counts, on cache lines of their own.
struct listener_counts {
    _Alignas(CACHE_LINE) struct relay_counts relay;
    struct datagram_counts datagrams;
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments form a declaration.
#define PLAIN(member, ...) struct counter member;
#define ARRAY(member, size, ...) struct counter member size;
    LISTENER_COUNTERS(PLAIN, ARRAY)
#undef PLAIN
#undef ARRAY
    // NOLINTEND(bugprone-macro-parentheses)
    struct counter connects[CONNECT_BUCKET_COUNT];
    struct counter connect_nanoseconds; // the histogram's sum
};

void listener_count_connect(struct listener_counts *counts, nanoseconds time);
