#include "spliced/wire/quic_packet.h"

#include <errno.h>

#define LONG_HEADER 0x80
#define VERSION_1 1
#define VERSION_2 0x6b3343cf

enum frame_type {
    FRAME_PADDING = 0x00,
    FRAME_PING = 0x01,
    FRAME_ACK = 0x02,
    FRAME_ACK_WITH_ECN = 0x03,
    FRAME_CRYPTO = 0x06,
    FRAME_CONNECTION_CLOSE = 0x1c,
};

// A read past the end returns nothing and sets `failed`, so a caller checks once, at the end.
struct cursor {
    struct bytes rest;
    bool failed;
};

static struct bytes take(struct cursor *from, uint64_t length)
{
    if (length > from->rest.length)
        *from = (struct cursor){.failed = true};
    if (from->failed || length == 0)
        return (struct bytes){0};
    struct bytes taken = {from->rest.data, (size_t)length};
    from->rest = (struct bytes){taken.data + taken.length, from->rest.length - taken.length};
    return taken;
}

static uint64_t take_number(struct cursor *from, size_t width)
{
    return big_endian(take(from, width));
}

// The top two bits give the width: 1, 2, 4 or 8 bytes (RFC 9000, section 16).
static uint64_t take_varint(struct cursor *from)
{
    uint64_t first = take_number(from, 1);
    size_t more = ((size_t)1 << (first >> 6)) - 1;
    return (first & 0x3f) << 8 * more | take_number(from, more);
}

// The fixed bit is not checked, because a client may grease it (RFC 9287).
bool quic_packet_next(struct bytes *datagram, struct quic_packet *packet)
{
    struct cursor from = {.rest = *datagram};
    uint64_t first = take_number(&from, 1);
    uint64_t version = take_number(&from, 4);
    if (!(first & LONG_HEADER) || (version != VERSION_1 && version != VERSION_2))
        return false;
    packet->version = version == VERSION_1 ? QUIC_VERSION_1 : QUIC_VERSION_2;
    // Version 2 adds one to each type's number, modulo 4.
    packet->type = (enum quic_packet_type)(((first >> 4) - (version == VERSION_2)) & 3);
    packet->destination_id = take(&from, take_number(&from, 1));
    struct bytes source_id = take(&from, take_number(&from, 1));
    if (packet->type == QUIC_INITIAL)
        take(&from, take_varint(&from)); // the token
    uint64_t length = take_varint(&from);
    packet->header = (struct bytes){datagram->data, datagram->length - from.rest.length};
    packet->encrypted = take(&from, length);
    if (from.failed || packet->type == QUIC_RETRY ||
        MAX(packet->destination_id.length, source_id.length) > QUIC_LONGEST_ID ||
        length < QUIC_LONGEST_NUMBER + QUIC_SAMPLE_LENGTH)
        return false;
    *datagram = from.rest;
    return true;
}

static void skip_varints(struct cursor *from, uint64_t count)
{
    for (; count > 0 && !from->failed; count--)
        take_varint(from);
}

// Most of an Initial can be padding.
static void skip_padding(struct cursor *from)
{
    size_t length = 0;
    while (length < from->rest.length && from->rest.data[length] == FRAME_PADDING)
        length++;
    take(from, length);
}

static void skip_ack(struct cursor *from, bool has_ecn_counts)
{
    skip_varints(from, 2); // the largest number, and the delay
    uint64_t more_ranges = take_varint(from);
    skip_varints(from, 1 + 2 * more_ranges + (has_ecn_counts ? 3 : 0));
}

int quic_crypto_frame_next(struct bytes *frames, struct quic_crypto_frame *frame)
{
    struct cursor from = {.rest = *frames};
    bool is_found = false;
    while (from.rest.length && !is_found) {
        uint64_t type = take_varint(&from);
        switch (type) {
        case FRAME_PADDING:
            skip_padding(&from);
            break;
        case FRAME_PING:
            break;
        case FRAME_ACK:
        case FRAME_ACK_WITH_ECN:
            skip_ack(&from, type == FRAME_ACK_WITH_ECN);
            break;
        case FRAME_CRYPTO:
            frame->offset = take_varint(&from);
            frame->data = take(&from, take_varint(&from));
            is_found = true;
            break;
        case FRAME_CONNECTION_CLOSE:
            skip_varints(&from, 2);          // the error, and the frame that caused it
            take(&from, take_varint(&from)); // the reason
            break;
        default:
            return -EBADMSG;
        }
    }
    *frames = from.rest;
    return from.failed ? -EBADMSG : is_found;
}

bool quic_frames_are_valid(struct bytes frames)
{
    struct quic_crypto_frame frame;
    int result;
    do
        result = quic_crypto_frame_next(&frames, &frame);
    while (result > 0);
    return result == 0;
}
