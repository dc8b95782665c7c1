#include "spliced/wire/quic_hello.h"

static void insert_bytes(struct text *text, size_t at, const char *bytes, size_t length)
{
    size_t following = text->length - at;
    text_add_bytes(text, bytes, length);
    if (text->failed)
        return;
    memmove(text->data + at + length, text->data + at, following);
    memcpy(text->data + at, bytes, length);
}

// Inserts those bytes of `data`, which covers `added`, that no range has yet.
static void fill_gaps(struct quic_hello *parts, struct quic_range added, const char *data)
{
    struct text *message = &parts->hello.message;
    size_t at = 0;
    for (size_t i = 0; i <= parts->range_count && !message->failed; i++) {
        bool is_last = i == parts->range_count;
        size_t start = i > 0 ? MAX(added.start, parts->ranges[i - 1].end) : added.start;
        size_t end = is_last ? added.end : MIN(added.end, parts->ranges[i].start);
        if (start < end) {
            insert_bytes(message, at, data + (start - added.start), end - start);
            at += end - start;
        }
        if (!is_last)
            at += (size_t)(parts->ranges[i].end - parts->ranges[i].start);
    }
}

// Joins `added` with the ranges that it touches. Returns false if there is no room for it.
static bool add_range(struct quic_hello *parts, struct quic_range added)
{
    struct quic_range *ranges = parts->ranges;
    size_t first = 0;
    while (first < parts->range_count && ranges[first].end < added.start)
        first++;
    size_t after = first;
    for (; after < parts->range_count && ranges[after].start <= added.end; after++) {
        added.start = MIN(added.start, ranges[after].start);
        added.end = MAX(added.end, ranges[after].end);
    }
    size_t following = parts->range_count - after;
    if (first + 1 + following > QUIC_HELLO_MAX_RANGES)
        return false;
    memmove(ranges + first + 1, ranges + after, following * sizeof(*ranges));
    ranges[first] = added;
    parts->range_count = first + 1 + following;
    return true;
}

static enum hello_progress add_frame(struct quic_hello *parts, struct quic_crypto_frame frame)
{
    if (++parts->frame_count > QUIC_HELLO_MAX_FRAMES)
        return HELLO_TOO_LONG;
    // Bytes past the limit are dropped. The message's own length says whether it is too long.
    if (frame.offset >= QUIC_HELLO_LONGEST || frame.data.length == 0)
        return HELLO_PARTIAL;
    uint64_t end = MIN(frame.offset + frame.data.length, QUIC_HELLO_LONGEST);
    struct quic_range added = {(uint16_t)frame.offset, (uint16_t)end};
    fill_gaps(parts, added, frame.data.data);
    if (!add_range(parts, added))
        return HELLO_TOO_LONG;
    size_t gapless = parts->ranges[0].start == 0 ? parts->ranges[0].end : 0;
    return hello_read_message(&parts->hello, gapless, QUIC_HELLO_LONGEST - HELLO_MESSAGE_HEAD);
}

enum hello_progress quic_hello_add(struct quic_hello *parts, struct bytes frames)
{
    enum hello_progress progress = HELLO_PARTIAL;
    struct quic_crypto_frame frame;
    while (progress == HELLO_PARTIAL && quic_crypto_frame_next(&frames, &frame) > 0)
        progress = add_frame(parts, frame);
    return progress;
}
