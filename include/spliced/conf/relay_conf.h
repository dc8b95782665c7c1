// How a listener's connections are relayed. A connection keeps these settings for life, through
// reloads and upgrades.
#pragma once

#include "spliced/base/clock.h"

// A shorter `coalesce` applies only to UDP.
#define MIN_STREAM_COALESCE (2 * MILLISECOND)

enum relay_mode {
    RELAY_AUTO,
    RELAY_SPLICE,
    RELAY_COPY,
    RELAY_KERNEL,
};

extern const char *const relay_mode_words[];

// This table feeds the struct, the saved state of an upgrade, and the test of whether two saved
// connections can share their settings. Each row is (type, member, key in the state, its codec).
// A duration may be DURATION_OFF. For `bandwidth` (bytes a second in each direction) and
// `socket_buffer` (for each direction of each socket), 0 sets no limit.
#define RELAY_SETTINGS(X)                                                                          \
    X(enum relay_mode, mode, "relay", codec_relay_mode)                                            \
    X(nanoseconds, idle_timeout, "idle_timeout", codec_timeout)                                    \
    X(nanoseconds, half_close_timeout, "half_close_timeout", codec_timeout)                        \
    X(nanoseconds, keepalive, "keepalive", codec_timeout)                                          \
    X(nanoseconds, coalesce, "coalesce", codec_timeout)                                            \
    X(uint64_t, bandwidth, "bandwidth", codec_count)                                               \
    X(uint64_t, socket_buffer, "socket_buffer", codec_count)

struct relay_conf {
#define X(type, member, key, codec) type member;
    RELAY_SETTINGS(X)
#undef X
};
