// How a listener relays UDP. A session keeps these settings for life, through reloads and upgrades.
#pragma once

#include "spliced/base/clock.h"

enum datagram_mode {
    DATAGRAMS_SESSION,
    DATAGRAMS_REQUEST,
    DATAGRAMS_ONE_WAY,
};

struct datagram_conf {
    enum datagram_mode mode;
    nanoseconds timeout;  // a session's idle-timeout, or a request's timeout; may be DURATION_OFF
    unsigned responses;   // that end a request
    nanoseconds coalesce; // may be DURATION_OFF
};
