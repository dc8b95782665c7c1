// What one worker has relayed to and from one server, on cache lines of its own.
#pragma once

#include "spliced/base/basics.h"
#include "spliced/base/histogram.h"

struct server_counts {
    _Alignas(CACHE_LINE) struct counter bytes[2]; // by sender
    struct histogram response_times;
};
