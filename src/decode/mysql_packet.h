// MySQL's framing, and the fields inside a packet.
#pragma once

#include "spliced/base/text.h"

#define MYSQL_HEADER_SIZE 4
// A packet of this length is continued by the next one.
#define MYSQL_FULL_PACKET 0xffffff

// A packet with its continuations.
struct mysql_message {
    struct bytes head; // all of it, unless it is long or has a gap
    uint64_t length;
    uint8_t sequence, next_sequence;
};

// A zeroed one is at a boundary.
struct mysql_framer {
    uint8_t header[MYSQL_HEADER_SIZE];
    size_t header_length;
    uint32_t remaining; // of this packet's payload
    uint64_t taken;     // of this message, with its headers
    struct mysql_message message;
    struct text head;
    bool has_gap;
};

// Takes bytes from `input`, and returns true once a message is whole. Its head has at most
// `max_head` bytes, and is valid until the next call.
bool mysql_framer_next(struct mysql_framer *framer, struct bytes *input, size_t max_head,
                       struct mysql_message *message);

// Returns false if the gap hides a boundary. Otherwise the message may now be whole.
bool mysql_framer_skip(struct mysql_framer *framer, uint64_t length);

void mysql_framer_reset(struct mysql_framer *framer);

// Reading past the end gives zeros or fewer bytes, and sets `is_short`.
struct mysql_fields {
    struct bytes rest;
    bool is_short;
};

static inline struct bytes mysql_take(struct mysql_fields *fields, uint64_t length)
{
    struct bytes taken = {fields->rest.data, (size_t)MIN(length, fields->rest.length)};
    fields->is_short |= taken.length < length;
    fields->rest = (struct bytes){taken.data + taken.length, fields->rest.length - taken.length};
    return taken;
}

static inline uint64_t mysql_take_integer(struct mysql_fields *fields, size_t size)
{
    struct bytes bytes = mysql_take(fields, size);
    uint64_t value = 0;
    for (size_t i = 0; bytes.length == size && i < size; i++)
        value |= (uint64_t)(uint8_t)bytes.data[i] << (8 * i);
    return value;
}

// The protocol's "length-encoded integer".
static inline uint64_t mysql_take_length(struct mysql_fields *fields)
{
    uint64_t first = mysql_take_integer(fields, 1);
    if (first < 0xfc)
        return first;
    return mysql_take_integer(fields, first == 0xfc ? 2 : first == 0xfd ? 3 : 8);
}
