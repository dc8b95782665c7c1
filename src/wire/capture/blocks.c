#include "spliced/wire/capture/blocks.h"

#include <byteswap.h>
#include <errno.h>

#include "spliced/wire/capture/pcapng.h"

#define PCAP_MICROSECONDS 0xa1b2c3d4U
#define PCAP_NANOSECONDS 0xa1b23c4dU
#define COMMENT_START "spliced "

enum {
    PCAP_HEADER = 24,
    PCAP_RECORD = 16,
    OLD_PACKET = 2,
    SIMPLE_PACKET = 3,
    OPTION_TIME_OFFSET = 14,
    BINARY_RESOLUTION = 0x80,
};

static uint16_t get16(const struct block_parser *parser, const char *at)
{
    uint16_t value;
    memcpy(&value, at, sizeof(value));
    return parser->is_swapped ? bswap_16(value) : value;
}

static uint32_t get32(const struct block_parser *parser, const char *at)
{
    uint32_t value;
    memcpy(&value, at, sizeof(value));
    return parser->is_swapped ? bswap_32(value) : value;
}

// Whether `at` holds `magic` in either byte order. If so, the parser switches to that order.
static bool match_magic(struct block_parser *parser, const char *at, uint32_t magic)
{
    uint32_t value = get32(parser, at);
    if (value == bswap_32(magic))
        parser->is_swapped = !parser->is_swapped;
    return value == magic || value == bswap_32(magic);
}

static nanoseconds time_of(const struct block_interface *interface, uint64_t ticks)
{
    bool is_binary = interface->resolution & BINARY_RESOLUTION;
    unsigned base = is_binary ? 2 : 10;
    unsigned digits = interface->resolution - (is_binary ? BINARY_RESOLUTION : 0U);
    // Drop digits below a nanosecond, which would overflow the multiplication below.
    for (; digits > (is_binary ? 34 : 9); digits--)
        ticks /= base;
    uint64_t per_second = 1;
    while (digits-- > 0)
        per_second *= base;
    int64_t seconds;
    if (__builtin_add_overflow(ticks / per_second, interface->offset_seconds, &seconds) ||
        seconds > DURATION_OFF / SECOND)
        return DURATION_OFF;
    nanoseconds fraction = (nanoseconds)(ticks % per_second * SECOND / per_second);
    return seconds < 0 ? 0 : MIN(seconds * SECOND + fraction, DURATION_OFF);
}

static ssize_t damaged(struct failure *failure, const char *what)
{
    return failure_set(failure, -EINVAL, "the capture is damaged: %s", what);
}

static ssize_t report_unknown_format(struct bytes input, struct failure *failure)
{
    static const struct {
        const char *magic, *tool;
    } compressors[] = {{"\x1f\x8b", "gzip"},         {"\x28\xb5\x2f\xfd", "zstd"},
                       {"\x50\x2a\x4d\x18", "zstd"}, // as pzstd starts
                       {"\x02\x21\x4c\x18", "lz4"},  // its legacy format
                       {"\xfd\x37zXZ", "xz"},        {"BZh", "bzip2"},
                       {"\x04\x22\x4d\x18", "lz4"}};
    for (size_t i = 0; i < ARRAY_LENGTH(compressors); i++)
        if (memcmp(input.data, compressors[i].magic, strlen(compressors[i].magic)) == 0)
            return failure_set(failure, -EINVAL,
                               "it is compressed: unpack it, or pipe '%s -dc FILE' in and give - "
                               "as the file",
                               compressors[i].tool);
    return failure_set(failure, -EINVAL, "it is not a pcap or pcapng capture");
}

static ssize_t parse_pcap_record(struct block_parser *parser, struct bytes input,
                                 struct packet *packet, struct failure *failure)
{
    if (input.length < PCAP_RECORD)
        return 0;
    size_t length = get32(parser, input.data + 8);
    if (length > BLOCK_LONGEST - PCAP_RECORD)
        return damaged(failure, "a packet has an impossible length");
    if (input.length < PCAP_RECORD + length)
        return 0;
    *packet = (struct packet){
        .frame = {input.data + PCAP_RECORD, length},
        .original_length = MAX(get32(parser, input.data + 12), length),
        .time = get32(parser, input.data) * SECOND +
                time_of(parser->interfaces, get32(parser, input.data + 4)),
        .link = parser->interfaces->link,
        .is_swapped = parser->is_swapped,
    };
    return (ssize_t)(PCAP_RECORD + length);
}

// Removes the first option from `options`, and returns whether there was one. An option that
// overruns the block ends the list.
static bool next_option(const struct block_parser *parser, struct bytes *options, uint16_t *code,
                        struct bytes *value)
{
    if (options->length < 4)
        return false;
    *code = get16(parser, options->data);
    *value = (struct bytes){options->data + 4, get16(parser, options->data + 2)};
    size_t size = 4 + roundup(value->length, sizeof(uint32_t));
    if (*code == PCAPNG_OPTION_END || size > options->length)
        return false;
    *options = (struct bytes){options->data + size, options->length - size};
    return true;
}

static ssize_t add_interface(struct block_parser *parser, struct bytes body,
                             struct failure *failure)
{
    if (body.length < 8)
        return damaged(failure, "an interface's block is too short");
    if (parser->interface_count == MAX_BLOCK_INTERFACES)
        return failure_set(failure, -EINVAL, "a section has more than %d interfaces",
                           MAX_BLOCK_INTERFACES);
    struct block_interface *interface = &parser->interfaces[parser->interface_count++];
    *interface = (struct block_interface){.link = get16(parser, body.data),
                                          .snap_length = get32(parser, body.data + 4),
                                          .resolution = 6};
    struct bytes options = {body.data + 8, body.length - 8};
    struct bytes value;
    for (uint16_t code; next_option(parser, &options, &code, &value);) {
        if (code == PCAPNG_OPTION_TIME_RESOLUTION && value.length == 1)
            interface->resolution = (uint8_t)value.data[0];
        if (code == OPTION_TIME_OFFSET && value.length == 8) {
            uint64_t offset;
            memcpy(&offset, value.data, sizeof(offset));
            interface->offset_seconds = (int64_t)(parser->is_swapped ? bswap_64(offset) : offset);
        }
    }
    return 0;
}

static ssize_t parse_simple_packet(const struct block_parser *parser, struct bytes body,
                                   struct packet *packet, struct failure *failure)
{
    if (body.length < 4 || parser->interface_count == 0)
        return damaged(failure, "a packet's block is too short, or has no interface");
    size_t original = get32(parser, body.data);
    size_t snap_length = parser->interfaces->snap_length;
    size_t length = MIN(original, body.length - 4);
    *packet = (struct packet){
        .frame = {body.data + 4, snap_length ? MIN(length, snap_length) : length},
        .original_length = original,
        .time = parser->latest,
        .link = parser->interfaces->link,
        .is_swapped = parser->is_swapped,
    };
    return 0;
}

static ssize_t parse_packet(struct block_parser *parser, uint32_t type, struct bytes body,
                            struct packet *packet, struct failure *failure)
{
    enum {
        FIXED = 20
    };
    size_t length = body.length < FIXED ? 0 : get32(parser, body.data + 12);
    if (body.length < FIXED || length > body.length - FIXED)
        return damaged(failure, "a packet is longer than its block");
    size_t index = type == OLD_PACKET ? get16(parser, body.data) : get32(parser, body.data);
    if (index >= parser->interface_count)
        return damaged(failure, "a packet refers to an interface that is not defined");
    uint64_t ticks = (uint64_t)get32(parser, body.data + 4) << 32 | get32(parser, body.data + 8);
    parser->latest = time_of(&parser->interfaces[index], ticks);
    *packet = (struct packet){
        .frame = {body.data + FIXED, length},
        .original_length = MAX(get32(parser, body.data + 16), length),
        .time = parser->latest,
        .link = parser->interfaces[index].link,
        .is_swapped = parser->is_swapped,
    };
    size_t used = FIXED + roundup(length, sizeof(uint32_t));
    struct bytes options = {body.data + used, body.length - used};
    struct bytes value;
    for (uint16_t code; next_option(parser, &options, &code, &value);)
        if (code == PCAPNG_OPTION_COMMENT && value.length > strlen(COMMENT_START) &&
            memcmp(value.data, COMMENT_START, strlen(COMMENT_START)) == 0)
            packet->comment = value;
    return 0;
}

// Another program may use the same type of block, so one that does not look like ours is skipped.
static void parse_event(struct block_parser *parser, struct bytes body, struct packet *packet)
{
    struct failure ignored;
    if (parse_packet(parser, PCAPNG_PACKET, body, packet, &ignored) == 0 && packet->comment.data)
        packet->is_event = true;
    else
        *packet = (struct packet){0};
}

static ssize_t parse_pcapng(struct block_parser *parser, struct bytes input, struct packet *packet,
                            struct failure *failure)
{
    uint32_t type = get32(parser, input.data);
    if (type == PCAPNG_SECTION && !match_magic(parser, input.data + 8, PCAPNG_BYTE_ORDER_MAGIC))
        return damaged(failure, "a section has no valid byte order mark");
    size_t length = get32(parser, input.data + 4);
    if (length < PCAPNG_BLOCK_SHORTEST || length > BLOCK_LONGEST || length % 4 != 0)
        return damaged(failure, "a block has an impossible length");
    if (input.length < length)
        return 0;
    if (get32(parser, input.data + length - 4) != length)
        return damaged(failure, "a block's two lengths differ");

    struct bytes body = {input.data + 8, length - PCAPNG_BLOCK_SHORTEST};
    ssize_t error = 0;
    if (type == PCAPNG_SECTION) {
        if (body.length < 16 || get16(parser, body.data + 4) != 1)
            return failure_set(failure, -EINVAL, "a section is not pcapng version 1");
        parser->format = BLOCKS_PCAPNG;
        parser->interface_count = 0;
    } else if (type == PCAPNG_INTERFACE) {
        error = add_interface(parser, body, failure);
    } else if (type == PCAPNG_PACKET || type == OLD_PACKET) {
        error = parse_packet(parser, type, body, packet, failure);
    } else if (type == SIMPLE_PACKET) {
        error = parse_simple_packet(parser, body, packet, failure);
    } else if (type == PCAPNG_EVENT) {
        parse_event(parser, body, packet);
    }
    return error < 0 ? error : (ssize_t)length;
}

ssize_t block_parse(struct block_parser *parser, struct bytes input, struct packet *packet,
                    struct failure *failure)
{
    *packet = (struct packet){0};
    if (input.length < PCAPNG_BLOCK_SHORTEST)
        return 0;
    // A pcap header may appear anywhere, because files can be concatenated. A record's timestamp
    // could equal the magic number, so check the version too.
    bool has_version =
        memcmp(input.data + 4, "\2\0\4\0", 4) == 0 || memcmp(input.data + 4, "\0\2\0\4", 4) == 0;
    bool is_nanoseconds = has_version && match_magic(parser, input.data, PCAP_NANOSECONDS);
    if (is_nanoseconds || (has_version && match_magic(parser, input.data, PCAP_MICROSECONDS))) {
        if (input.length < PCAP_HEADER)
            return 0;
        parser->format = BLOCKS_PCAP;
        parser->interfaces[0] = (struct block_interface){
            .link = (uint16_t)get32(parser, input.data + 20), .resolution = is_nanoseconds ? 9 : 6};
        return PCAP_HEADER;
    }
    if (parser->format == BLOCKS_PCAPNG || get32(parser, input.data) == PCAPNG_SECTION)
        return parse_pcapng(parser, input, packet, failure);
    if (parser->format == BLOCKS_PCAP)
        return parse_pcap_record(parser, input, packet, failure);
    return report_unknown_format(input, failure);
}
