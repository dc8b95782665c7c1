#include "decode/mysql_packet.h"

static uint32_t payload_length(const uint8_t *header)
{
    return header[0] | (uint32_t)header[1] << 8 | (uint32_t)header[2] << 16;
}

static void advance(struct bytes *input, size_t length)
{
    *input = (struct bytes){input->data + length, input->length - length};
}

static bool take_in_place(struct bytes *input, size_t max_head, struct mysql_message *message)
{
    const uint8_t *header = (const uint8_t *)input->data;
    if (input->length < MYSQL_HEADER_SIZE)
        return false;
    uint32_t length = payload_length(header);
    if (length == MYSQL_FULL_PACKET || length > input->length - MYSQL_HEADER_SIZE)
        return false;
    *message = (struct mysql_message){{input->data + MYSQL_HEADER_SIZE, MIN(length, max_head)},
                                      length,
                                      header[3],
                                      (uint8_t)(header[3] + 1)};
    advance(input, MYSQL_HEADER_SIZE + length);
    return true;
}

static bool take_header(struct mysql_framer *framer, struct bytes *input)
{
    if (framer->header_length == MYSQL_HEADER_SIZE)
        return true;
    size_t length = MIN(input->length, MYSQL_HEADER_SIZE - framer->header_length);
    memcpy(framer->header + framer->header_length, input->data, length);
    advance(input, length);
    framer->header_length += length;
    framer->taken += length;
    if (framer->header_length < MYSQL_HEADER_SIZE)
        return false;
    if (framer->message.length == 0) {
        framer->message.sequence = framer->header[3];
        text_clear(&framer->head);
    }
    framer->message.next_sequence = (uint8_t)(framer->header[3] + 1);
    framer->remaining = payload_length(framer->header);
    framer->message.length += framer->remaining;
    return true;
}

bool mysql_framer_next(struct mysql_framer *framer, struct bytes *input, size_t max_head,
                       struct mysql_message *message)
{
    if (framer->taken == 0 && take_in_place(input, max_head, message))
        return true;
    while (take_header(framer, input)) {
        size_t length = MIN(input->length, framer->remaining);
        if (!framer->has_gap && framer->head.length < max_head)
            text_add_bytes(&framer->head, input->data, MIN(length, max_head - framer->head.length));
        advance(input, length);
        framer->taken += length;
        framer->remaining -= (uint32_t)length;
        if (framer->remaining)
            return false;
        framer->header_length = 0;
        if (payload_length(framer->header) != MYSQL_FULL_PACKET) {
            *message = framer->message;
            message->head = (struct bytes){text_string(&framer->head), framer->head.length};
            mysql_framer_reset(framer);
            return true;
        }
    }
    return false;
}

bool mysql_framer_skip(struct mysql_framer *framer, uint64_t length)
{
    if (length > framer->remaining)
        return false;
    framer->remaining -= (uint32_t)length;
    framer->has_gap |= length > 0;
    return true;
}

void mysql_framer_reset(struct mysql_framer *framer)
{
    *framer = (struct mysql_framer){.head = framer->head};
}
