// Finds the TCP segment or UDP datagram in a captured packet, inside any tunnels. Checksums are not
// verified, because checksum offloading makes them wrong in a machine's own packets.
#pragma once

#include "spliced/base/address.h"
#include "spliced/wire/capture/layers.h"

// Also holds a UDP datagram, whose sequence numbers and flags are 0.
struct segment {
    struct endpoint from, to;
    int64_t tunnel; // the innermost VNI or GRE key, or NO_TUNNEL
    uint32_t route; // a hash of the outermost addresses and protocol
    uint32_t sequence, acknowledged;
    uint8_t flags;        // TH_SYN and the like
    struct bytes payload; // points into the packet
    size_t missing;       // bytes that the snap length cut off the end of the payload
    bool is_partial;      // more fragments follow, with at least `missing` bytes
};

struct ip_fragment {
    uint32_t id;
    uint32_t offset;
    bool is_last;
};

// How far a packet has been read.
struct dissection {
    struct cursor rest;
    struct layer layer; // of the header at `rest`
    struct segment segment;
    struct ip_fragment fragment;
    bool is_ours; // spliced wrote it, so a datagram is payload even on a tunnel's port
};

enum segment_result {
    SEGMENT_TCP,
    SEGMENT_UDP,
    // `rest` is the fragment's bytes, and `segment` has its addresses. Once the bytes are joined,
    // point `rest` at them and call segment_resume.
    SEGMENT_FRAGMENT,
    SEGMENT_SKIPPED, // `layer` is of an unsupported kind
    SEGMENT_BROKEN,  // a header is truncated or malformed
};

enum segment_result segment_parse(const struct packet *packet, struct dissection *dissection);
enum segment_result segment_resume(struct dissection *dissection);
