// The headers that lie around an IP packet: those of links and of tunnels. For wire/segment.
#pragma once

#include "spliced/wire/capture/blocks.h"

#define NO_TUNNEL ((int64_t)-1)

enum layer_kind {
    LAYER_LINK,      // by pcap's link type
    LAYER_ETHERTYPE, // up to 1500 it is a length, and LLC follows
    LAYER_IP,        // either version
    LAYER_PROTOCOL,  // by IP's protocol number
    LAYER_UNKNOWN,   // a result: the header is of a kind that is not read
    LAYER_BROKEN,    // a result: the header is cut short or wrong
};

// The kind of a header.
struct layer {
    enum layer_kind kind;
    uint16_t number;
};

// What is left of a packet.
struct cursor {
    const uint8_t *at;
    size_t captured;
    size_t whole;   // counts what was not captured too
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

// Returns the bytes that it passed, or NULL if they were not captured.
static inline const uint8_t *cursor_take(struct cursor *cursor, size_t length)
{
    if (length > cursor->captured)
        return NULL;
    cursor->at += length;
    cursor->captured -= length;
    cursor->whole -= length;
    return cursor->at - length;
}

// Each passes one header, and returns the kind of the next.
struct layer layer_pass_link(struct cursor *cursor, uint16_t link);
struct layer layer_pass_ethertype(struct cursor *cursor, uint16_t type);
struct layer layer_pass_tunnel(struct cursor *cursor, uint16_t protocol);
