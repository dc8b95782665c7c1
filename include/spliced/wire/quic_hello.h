// Puts a ClientHello together from CRYPTO frames, which may come in any order, overlap and repeat.
#pragma once

#include "spliced/wire/hello.h"
#include "spliced/wire/quic_packet.h"

// These bound the memory and the work for one client. A hello past any of them is HELLO_TOO_LONG.
#define QUIC_HELLO_LONGEST (16 * KIB)
#define QUIC_HELLO_MAX_RANGES 128
#define QUIC_HELLO_MAX_FRAMES 1024

struct quic_range {
    uint16_t start, end;
};

// Starts zeroed. Free its `hello`.
struct quic_hello {
    // Its message holds the bytes of the ranges with no gaps between them, so a frame at a far
    // offset takes no more memory than one at the start.
    struct hello hello;
    struct quic_range ranges[QUIC_HELLO_MAX_RANGES]; // in order; no two touch
    size_t range_count, frame_count;
};

// Takes an Initial's decrypted payload. Where frames overlap, the bytes that came first count.
// After any result but HELLO_PARTIAL, it must not be called again.
enum hello_progress quic_hello_add(struct quic_hello *parts, struct bytes frames);
