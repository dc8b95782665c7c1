// Finds literal bytes in memory, with the widest vector instructions that the processor has.
#pragma once

#include "spliced/base/basics.h"

#define NEEDLE_PROBES 3

enum needle_method {
    NEEDLE_PORTABLE,
    NEEDLE_AVX2,
    NEEDLE_AVX512,
};

struct needle {
    struct bytes bytes;           // borrowed; not empty
    size_t probes[NEEDLE_PROBES]; // offsets of the bytes that are compared first
    enum needle_method method;    // the best that the processor has; any lower one works too
};

struct needle needle_of(struct bytes bytes);

// The first match, or NULL. It reads nothing outside the haystack.
const char *needle_find(const struct needle *needle, const char *haystack, size_t length);
