// The headers and frames of a QUIC client's first packets (RFC 9000, and RFC 9369 for version 2).
#pragma once

#include "spliced/base/basics.h"

#define QUIC_LONGEST_ID 20
#define QUIC_LONGEST_NUMBER 4
#define QUIC_SAMPLE_LENGTH 16
#define QUIC_TAG_LENGTH 16

enum quic_version {
    QUIC_VERSION_1,
    QUIC_VERSION_2,
};

// In the order of their numbers in version 1.
enum quic_packet_type {
    QUIC_INITIAL,
    QUIC_ZERO_RTT,
    QUIC_HANDSHAKE,
    QUIC_RETRY,
};

struct quic_packet {
    enum quic_version version;
    enum quic_packet_type type;
    struct bytes destination_id;
    struct bytes header;    // all before the packet number
    struct bytes encrypted; // the packet number, the frames and the tag; long enough for a sample
};

// Removes the first packet from `datagram`. Returns false unless that is a whole packet with a long
// header, of a known version, and of a type that a client sends.
bool quic_packet_next(struct bytes *datagram, struct quic_packet *packet);

// A CRYPTO frame: a part of the TLS handshake.
struct quic_crypto_frame {
    uint64_t offset;
    struct bytes data;
};

// Removes frames from an Initial's decrypted payload, up to and including the next CRYPTO frame.
// Returns 1, or 0 at the end, or -EBADMSG for a frame that is cut short or not allowed there.
int quic_crypto_frame_next(struct bytes *frames, struct quic_crypto_frame *frame);

bool quic_frames_are_valid(struct bytes frames);
