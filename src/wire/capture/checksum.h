// The Internet checksum of RFC 1071. Sums are in the machine's byte order, so the result is stored
// with memcpy and needs no swap.
#pragma once

#include "spliced/base/basics.h"

// Adds at most 64 KiB to a running sum, which starts at 0. Only the last piece may have an odd
// length.
uint64_t checksum_add(uint64_t sum, const void *bytes, size_t length);

uint16_t checksum_finish(uint64_t sum);
