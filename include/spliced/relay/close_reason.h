// Why a connection ended. This table feeds the enum, the counters and the word in the logs.
#pragma once

#include "spliced/base/basics.h"

#define CLOSE_REASONS(X)                                                                           \
    X(DONE, "done")                                                                                \
    X(CLIENT_RESET, "client-reset")                                                                \
    X(SERVER_RESET, "server-reset")                                                                \
    X(CLIENT_LOST, "client-lost")                                                                  \
    X(SERVER_LOST, "server-lost")                                                                  \
    X(IDLE_TIMEOUT, "idle-timeout")                                                                \
    X(RESPONSE_TIMEOUT, "response-timeout")                                                        \
    X(HALF_CLOSE_TIMEOUT, "half-close-timeout")                                                    \
    X(CONNECT_FAILED, "connect-failed")                                                            \
    X(CONNECT_TIMEOUT, "connect-timeout")                                                          \
    X(NO_SERVER, "no-server")                                                                      \
    X(QUEUE_TIMEOUT, "queue-timeout")                                                              \
    X(SERVER_DOWN, "server-down")                                                                  \
    X(FAILBACK, "failback")                                                                        \
    X(FILE_ERROR, "file-error")                                                                    \
    X(DENIED, "denied")                                                                            \
    X(LISTENER_LIMIT, "listener-limit")                                                            \
    X(CLIENT_LIMIT, "client-limit")                                                                \
    X(RATE_LIMIT, "rate-limit")                                                                    \
    X(BAD_PROXY_HEADER, "bad-proxy-header")                                                        \
    X(HELLO_TOO_LONG, "hello-too-long")                                                            \
    X(TLS_FAILED, "tls-failed")                                                                    \
    X(HANDSHAKE_ABORTED, "handshake-aborted")                                                      \
    X(HANDSHAKE_TIMEOUT, "handshake-timeout")                                                      \
    X(CROWDED_OUT, "crowded-out")                                                                  \
    X(NO_ROUTE, "no-route")                                                                        \
    X(NO_RESOURCES, "no-resources")                                                                \
    X(FINISHER_LOST, "finisher-lost")                                                              \
    X(KILLED, "killed")                                                                            \
    X(SHUTDOWN, "shutdown")

enum close_reason {
#define X(name, word) CLOSE_##name,
    CLOSE_REASONS(X)
#undef X
    CLOSE_REASON_COUNT,
    CLOSE_NONE, // from a function that decides whether to close: the connection goes on
};

static inline const char *close_reason_word(enum close_reason reason)
{
    static const char *const words[] = {
#define X(name, word) word,
        CLOSE_REASONS(X)
#undef X
    };
    return words[reason];
}
