// What a worker counts of a listener's datagrams.
#pragma once

#include "spliced/base/basics.h"
#include "spliced/base/counter.h"

// Why a datagram was dropped. This table feeds the enum, the counters and the metric's label.
#define DROP_REASONS(X)                                                                            \
    X(DENIED, "denied")                           /* by `allow` and `deny` */                      \
    X(CONNECTION_LIMIT, "connection-limit")       /* the process has no room for a session */      \
    X(LISTENER_LIMIT, "listener-limit")           /* nor has the listener */                       \
    X(CLIENT_LIMIT, "client-limit")               /* nor has this client */                        \
    X(RATE_LIMIT, "rate-limit")                   /* `connection-rate` */                          \
    X(BAD_PROXY_HEADER, "bad-proxy-header")       /* missing or malformed */                       \
    X(NOT_LISTENING, "not-listening")             /* the bind serves only its old sessions */      \
    X(NO_ROUTE, "no-route")                       /* no target, or the hello never came whole */   \
    X(NO_SERVER, "no-server")                     /* none is usable, or none came in time */       \
    X(HOLD_LIMIT, "hold-limit")                   /* too much waits for a route or a server */     \
    X(UNREACHABLE, "unreachable")                 /* ICMP, or no route to the server */            \
    X(UNEXPECTED_ANSWER, "unexpected-answer")     /* under `one-way`, or after the last one */     \
    X(TOO_LARGE, "too-large")                     /* for UDP, with its PROXY header */             \
    X(RECEIVE_BUFFER_FULL, "receive-buffer-full") /* the kernel dropped it before we read it */    \
    X(SEND_BUFFER_FULL, "send-buffer-full")       /* or the device's queue is */                   \
    X(SEND_FAILED, "send-failed")                 /* such as by a firewall */                      \
    X(NO_RESOURCES, "no-resources")               /* no memory, descriptor or source port */

enum drop_reason {
#define X(name, word) DROP_##name,
    DROP_REASONS(X)
#undef X
    DROP_REASON_COUNT,
    DROP_NONE, // from a function that decides whether to drop: the datagram goes on
};

static inline const char *drop_reason_word(enum drop_reason reason)
{
    static const char *const words[] = {
#define X(name, word) word,
        DROP_REASONS(X)
#undef X
    };
    return words[reason];
}

struct datagram_counts {
    struct counter sent[2]; // passed on, by their sender
    struct counter dropped[DROP_REASON_COUNT];
};
