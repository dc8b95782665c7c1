// Capture format 1, as docs/mirror.md lays it out: pcapng in which each flow is a made-up but
// faultless TCP connection, and what TCP cannot say stands in packet comments.
#pragma once

#include "spliced/wire/capture/capture.h"

// A block starts with its type and its length, and ends with its length again.
#define PCAPNG_BLOCK_SHORTEST 12U
#define PCAPNG_BLOCK_LONGEST (128U * 1024) // of those that we write

enum {
    PCAPNG_SECTION = 0x0a0d0d0a,
    PCAPNG_INTERFACE = 1,
    PCAPNG_PACKET = 6,
    PCAPNG_BYTE_ORDER_MAGIC = 0x1a2b3c4d,
    PCAPNG_OPTION_END = 0,
    PCAPNG_OPTION_COMMENT = 1,
    PCAPNG_OPTION_APPLICATION = 4,
    PCAPNG_OPTION_TIME_RESOLUTION = 9,
};

extern const struct capture_format capture_pcapng;

// Gives a flow with a unix client loopback addresses to show, the client's made from `number`, and
// one with a unix server a port. Flows whose numbers are less than 16 million apart differ.
void pcapng_choose_addresses(struct capture_flow *flow, uint64_t number);
