// Skips the link and tunnel headers around an IP packet, for segment.c.
#pragma once

#include "spliced/wire/capture/blocks.h"

#define NO_TUNNEL ((int64_t)-1)

enum layer_kind {
    LAYER_LINK,      // by pcap's link type
    LAYER_ETHERTYPE, // up to 1500 it is a length, and LLC follows
    LAYER_IP,        // either version
    LAYER_PROTOCOL,  // by IP's protocol number
    LAYER_UNKNOWN,   // a result: this kind of header is not supported
    LAYER_BROKEN,    // a result: the header is truncated or malformed
};

// The kind of a header.
struct layer {
    enum layer_kind kind;
    uint16_t number;
};

// The unread part of a packet.
struct cursor {
    const uint8_t *at;
    size_t captured;
    size_t whole;   // the remaining length, including bytes that were not captured
    int64_t tunnel; // the innermost VNI or GRE key so far, or NO_TUNNEL
    bool is_swapped;
};

static inline uint16_t big16(const uint8_t *at)
{
    return (uint16_t)(at[0] << 8 | at[1]);
}

static inline uint32_t big32(const uint8_t *at)
{
    return (uint32_t)big16(at) << 16 | big16(at + 2);
}

// Consumes `length` bytes and returns them, or NULL if they were not captured.
static inline const uint8_t *cursor_take(struct cursor *cursor, size_t length)
{
    if (length > cursor->captured)
        return NULL;
    cursor->at += length;
    cursor->captured -= length;
    cursor->whole -= length;
    return cursor->at - length;
}

// Each skips one header, and returns the kind of the next header.
struct layer layer_skip_link(struct cursor *cursor, uint16_t link);
struct layer layer_skip_ethertype(struct cursor *cursor, uint16_t type);
struct layer layer_skip_tunnel(struct cursor *cursor, uint16_t protocol);
