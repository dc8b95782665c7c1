#include "decode/postgres_framer.h"

#define HEADER_SIZE 5
#define MAX_BODY (1024 * MIB)
#define MAX_STARTUP_BODY 10000
#define MAX_KEPT (64 * KIB)
// A message that goes on after its packet is believed only with this much text.
#define MIN_SURE_TEXT 64

struct bytes pg_take_bytes(struct pg_fields *fields, size_t length)
{
    struct bytes taken = {fields->rest.data, MIN(length, fields->rest.length)};
    fields->is_short |= taken.length < length;
    fields->rest = (struct bytes){taken.data + taken.length, fields->rest.length - taken.length};
    return taken;
}

static uint32_t int32_at(const char *at)
{
    return (uint32_t)big_endian((struct bytes){at, 4});
}

uint32_t pg_take_number(struct pg_fields *fields, size_t size)
{
    struct bytes taken = pg_take_bytes(fields, size);
    return taken.length == size ? (uint32_t)big_endian(taken) : 0;
}

const char *pg_take_string(struct pg_fields *fields)
{
    struct bytes taken = pg_take_bytes(fields, strnlen(fields->rest.data, fields->rest.length) + 1);
    return fields->is_short ? "" : taken.data;
}

static bool is_one_of(char type, const char *types)
{
    return type && strchr(types, type);
}

static bool is_valid_header(enum side sender, const char *header)
{
    uint64_t length = int32_at(header + 1);
    bool is_client = sender == SIDE_CLIENT;
    if (is_one_of(*header, is_client ? "SHXc" : "123nsIc"))
        return length == 4;
    if (!is_client && *header == 'Z')
        return length == 5;
    return length >= 4 && length <= MAX_BODY &&
           is_one_of(*header, is_client ? "QBEDPCdfpF" : "DCTtENASRKdGHWVv");
}

static bool is_read(enum side sender, char type)
{
    return type == PG_STARTUP || is_one_of(type, sender == SIDE_CLIENT ? "QBEDPC" : "CEt");
}

static bool take_header(struct pg_framer *framer, struct bytes *input, size_t size)
{
    size_t length = MIN(size - framer->header_length, input->length);
    memcpy(framer->header + framer->header_length, input->data, length);
    framer->header_length += length;
    *input = (struct bytes){input->data + length, input->length - length};
    return framer->header_length == size;
}

static bool start_body(struct pg_framer *framer)
{
    bool is_startup = framer->state == PG_FRAMER_STARTUP_HEADER;
    size_t length = int32_at(framer->header + !is_startup) - 4;
    if (is_startup ? length < 4 || length > MAX_STARTUP_BODY
                   : !is_valid_header(framer->sender, framer->header))
        return false;
    framer->type = (char)(is_startup ? PG_STARTUP : framer->header[0]);
    framer->state = PG_FRAMER_BODY;
    framer->header_length = 0;
    framer->length = framer->remaining = length;
    framer->to_keep = is_read(framer->sender, framer->type) ? MIN(length, MAX_KEPT) : 0;
    text_clear(&framer->kept);
    return true;
}

enum pg_frame_result pg_framer_next(struct pg_framer *framer, struct bytes *input,
                                    struct pg_message *message)
{
    if (framer->state != PG_FRAMER_BODY) {
        if (!take_header(framer, input, HEADER_SIZE - (framer->state == PG_FRAMER_STARTUP_HEADER)))
            return PG_FRAME_NEEDS_MORE;
        if (!start_body(framer))
            return PG_FRAME_INVALID;
    }
    size_t length = MIN(framer->remaining, input->length);
    struct bytes body = {input->data, MIN(length, framer->to_keep)};
    *input = (struct bytes){input->data + length, input->length - length};
    framer->remaining -= length;
    framer->to_keep -= body.length;
    if (length < framer->length) {
        if (body.length)
            text_add_bytes(&framer->kept, body.data, body.length);
        body = (struct bytes){text_string(&framer->kept), framer->kept.length};
    }
    if (framer->remaining)
        return PG_FRAME_NEEDS_MORE;
    framer->state = PG_FRAMER_HEADER;
    *message = (struct pg_message){framer->type, body, body.length < framer->length};
    return PG_FRAME_MESSAGE;
}

bool pg_framer_add_gap(struct pg_framer *framer, uint64_t length)
{
    if (framer->state != PG_FRAMER_BODY || length > framer->remaining)
        return false;
    // Part of a command tag or an error would give a wrong count or code.
    if (framer->sender == SIDE_SERVER && framer->to_keep)
        return false;
    framer->remaining -= (size_t)length;
    framer->to_keep = 0;
    return true;
}

bool pg_is_startup(struct bytes packet)
{
    if (packet.length < 8)
        return false;
    uint64_t length = int32_at(packet.data), code = int32_at(packet.data + 4);
    if (code == PG_SSL_REQUEST || code == PG_GSSENC_REQUEST)
        return length == 8;
    return length > 8 && length <= MAX_STARTUP_BODY &&
           (code == PG_CANCEL_REQUEST || (code >> 16 == 3 && (code & 0xffff) < 16));
}

// Whether valid headers follow one another up to the packet's end.
static bool is_chain(enum side sender, struct bytes packet)
{
    for (size_t at = 0; at + HEADER_SIZE <= packet.length; at += 1 + int32_at(packet.data + at + 1))
        if (!is_valid_header(sender, packet.data + at))
            return false;
    return true;
}

// Whether the packet starts with a Query, Parse, Bind or Execute whose fields fill its length.
static bool starts_with_request(struct bytes packet)
{
    if (packet.length <= HEADER_SIZE || !is_one_of(*packet.data, "QPBE"))
        return false;
    size_t length = int32_at(packet.data + 1) - 4, present = packet.length - HEADER_SIZE;
    struct pg_fields fields = {.rest = {packet.data + HEADER_SIZE, MIN(length, present)}};
    pg_take_string(&fields);
    if (*packet.data == 'P') {
        pg_take_string(&fields);
        pg_take_bytes(&fields, 4 * (size_t)pg_take_number(&fields, 2));
    } else if (*packet.data == 'B') {
        pg_take_string(&fields);
        pg_take_bytes(&fields, 2 * (size_t)pg_take_number(&fields, 2));
        for (uint64_t count = pg_take_number(&fields, 2); count && !fields.is_short; count--) {
            uint32_t size = pg_take_number(&fields, 4);
            pg_take_bytes(&fields, size == UINT32_MAX ? 0 : size);
        }
        pg_take_bytes(&fields, 2 * (size_t)pg_take_number(&fields, 2));
    } else if (*packet.data == 'E') {
        pg_take_number(&fields, 4);
    }
    if (length <= present)
        return !fields.is_short && fields.rest.length == 0;
    return fields.is_short && *packet.data != 'E' && present >= MIN_SURE_TEXT && length < MIB;
}

// A client starts a packet with each request or batch. A server ends each answer with a
// ReadyForQuery, of which five bytes are fixed.
size_t pg_find_boundary(enum side sender, struct bytes packet)
{
    if (sender == SIDE_CLIENT)
        return starts_with_request(packet) && is_chain(sender, packet) ? 0 : packet.length;
    const char *end = packet.data + packet.length;
    const char *ready = memmem(packet.data, packet.length, "Z\0\0\0\5", HEADER_SIZE);
    if (ready && end - ready > HEADER_SIZE && is_one_of(ready[HEADER_SIZE], "ITE") &&
        is_chain(sender, (struct bytes){ready, (size_t)(end - ready)}))
        return (size_t)(ready - packet.data);
    return packet.length;
}
