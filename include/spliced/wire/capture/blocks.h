// Splits pcap and pcapng files of either byte order into packets. It does no I/O and allocates
// nothing. A pcap file's header and each of its records also count as blocks.
#pragma once

#include "spliced/base/clock.h"
#include "spliced/base/failure.h"

#define BLOCK_LONGEST (16 * MIB)
#define MAX_BLOCK_INTERFACES 1024

// Zero it at the start of a file.
struct block_parser {
    enum {
        BLOCKS_UNKNOWN,
        BLOCKS_PCAP,
        BLOCKS_PCAPNG
    } format;
    bool is_swapped;
    nanoseconds latest; // the last timestamp, for packets that have none
    size_t interface_count;
    struct block_interface {
        int64_t offset_seconds;
        uint32_t snap_length;
        uint16_t link;
        uint8_t resolution; // as pcapng's if_tsresol
    } interfaces[MAX_BLOCK_INTERFACES];
};

// Points into the block.
struct packet {
    struct bytes frame;   // its data is NULL if the block holds no packet
    struct bytes comment; // the comment that spliced wrote, if any
    size_t original_length;
    nanoseconds time; // from 0 to DURATION_OFF
    uint16_t link;
    bool is_event;   // it is one of our event blocks, and no packet was sent
    bool is_swapped; // the file's byte order is not this machine's
};

// Returns the length of the block at the start of `input`, 0 if it is incomplete, or -EINVAL.
ssize_t block_parse(struct block_parser *parser, struct bytes input, struct packet *packet,
                    struct failure *failure);
