// Finds the TCP segment in a captured packet, inside any tunnels. Checksums are not looked at: with
// offloading, those of a machine's own packets are wrong.
#pragma once

#include "spliced/base/address.h"
#include "spliced/wire/capture/layers.h"

struct tcp_segment {
    struct endpoint from, to;
    int64_t tunnel; // the innermost VNI or GRE key, or NO_TUNNEL
    uint32_t route; // a hash of the outermost addresses and protocol
    uint32_t sequence, acknowledged;
    uint8_t flags;        // TH_SYN and the like
    struct bytes payload; // points into the packet
    size_t missing;       // what the snap length cut off the payload's end
    bool is_partial;      // fragments are to come, with at least the `missing` bytes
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
    struct tcp_segment segment;
    struct ip_fragment fragment;
};

enum segment_result {
    SEGMENT_FOUND,
    // `rest` is the fragment's bytes, and `segment` has its addresses. Once the bytes are joined,
    // point `rest` at them and call segment_resume.
    SEGMENT_FRAGMENT,
    SEGMENT_SKIPPED, // `layer` is of a kind that is not read
    SEGMENT_BROKEN,  // headers that are cut short or wrong
};

enum segment_result segment_parse(const struct packet *packet, struct dissection *dissection);
enum segment_result segment_resume(struct dissection *dissection);
