// Writes capture format 1, which docs/mirror.md describes. It is pcapng in which each stream is a
// synthetic but valid TCP connection. Packet comments carry what TCP cannot express. A UDP flow has
// one packet for each datagram, and its other events are in event blocks.
#pragma once

#include "spliced/wire/capture/capture.h"

// A block starts with its type and its length, and ends with its length again.
#define PCAPNG_BLOCK_SHORTEST 12U
#define PCAPNG_BLOCK_LONGEST (128U * 1024) // of the blocks that spliced writes

// An event block has a type from pcapng's range for local use, so other programs skip it. It is
// laid out as a packet's block, and holds the headers of an empty datagram and a comment.
#define PCAPNG_EVENT 0x8053504cU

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

// Unix sockets have no IP address or port, so this invents them. A unix client gets a loopback
// address made from `number`, and a unix server gets a port. Numbers less than 16 million apart
// give different addresses.
void pcapng_choose_addresses(struct capture_flow *flow, uint64_t number);
