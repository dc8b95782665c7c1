#include "spliced/wire/tail.h"

struct trailer {
    nanoseconds time;
    uint64_t length : 62; // as it was read; the ring may have only the end
    uint64_t kind : 2;
};

#define LENGTH_MASK (((uint64_t)1 << 62) - 1)

// With this room for trailers, `size` bytes fit if reads have 64 bytes on average.
static size_t capacity_of(size_t size)
{
    return size + size / 4 + 2 * sizeof(struct trailer);
}

size_t tail_memory(size_t size)
{
    return 2 * capacity_of(size);
}

static char *ring_of(struct tail tail, enum side sender)
{
    return tail.rings + sender * capacity_of(tail.size);
}

static inline void put(struct tail tail, enum side sender, const void *bytes, size_t length)
{
    size_t capacity = capacity_of(tail.size);
    char *ring = ring_of(tail, sender);
    size_t head = tail.state->heads[sender];
    size_t room = capacity - head;
    if (length < room) {
        memcpy(ring + head, bytes, length);
        tail.state->heads[sender] = (uint32_t)(head + length);
    } else {
        memcpy(ring + head, bytes, room);
        memcpy(ring, (const char *)bytes + room, length - room);
        tail.state->heads[sender] = (uint32_t)(length - room);
    }
    tail.state->filled[sender] = (uint32_t)MIN(tail.state->filled[sender] + length, capacity);
}

// The place in the ring that is `back` bytes before its head.
static size_t place_of(struct tail tail, enum side sender, size_t back)
{
    size_t capacity = capacity_of(tail.size);
    return (tail.state->heads[sender] + capacity - back) % capacity;
}

static void get(struct tail tail, enum side sender, size_t back, void *bytes, size_t length)
{
    size_t start = place_of(tail, sender, back);
    size_t first = MIN(length, capacity_of(tail.size) - start);
    memcpy(bytes, ring_of(tail, sender) + start, first);
    memcpy((char *)bytes + first, ring_of(tail, sender), length - first);
}

static void put_trailer(struct tail tail, enum side sender, enum tail_entry kind, nanoseconds time,
                        uint64_t length)
{
    tail.state->last_at = MAX(time, tail.state->last_at + 1);
    struct trailer trailer = {tail.state->last_at, length & LENGTH_MASK, kind & 3};
    put(tail, sender, &trailer, sizeof(trailer));
}

// Gaps in a row become one, so that bulk does not push out the messages before it.
static void add_gap(struct tail tail, enum side sender, enum tail_entry kind, nanoseconds time,
                    uint64_t length)
{
    if (tail.state->open_gaps[sender] == kind) {
        struct trailer last;
        get(tail, sender, sizeof(last), &last, sizeof(last));
        length += last.length;
        tail.state->heads[sender] = (uint32_t)place_of(tail, sender, sizeof(last));
        tail.state->filled[sender] -= (uint32_t)sizeof(last);
    }
    put_trailer(tail, sender, kind, time, length);
    tail.state->open_gaps[sender] = (uint8_t)kind;
}

void tail_add(struct tail tail, enum side sender, enum tail_entry kind, nanoseconds time,
              uint64_t offset, const void *bytes, uint64_t length)
{
    struct tail_state *state = tail.state;
    if (offset > state->offsets[sender] && state->filled[sender])
        add_gap(tail, sender, TAIL_MISSED, time, offset - state->offsets[sender]);
    state->offsets[sender] = MAX(state->offsets[sender], offset + length);
    if (kind == TAIL_SPLICED || kind == TAIL_MISSED) {
        if (length)
            add_gap(tail, sender, kind, time, length);
        return;
    }
    size_t kept = (size_t)MIN(length, tail.size);
    if (kept)
        put(tail, sender, (const char *)bytes + (length - kept), kept);
    put_trailer(tail, sender, kind, time, length);
    state->open_gaps[SIDE_CLIENT] = state->open_gaps[SIDE_SERVER] = TAIL_DATA;
}

// Walks one direction from its newest entry to its oldest.
struct cursor {
    struct tail tail;
    enum side sender;
    size_t back, shown; // bytes of the ring, and bytes of data
    uint64_t offset;    // where the entries so far begin
    bool has_entry;
    struct trailer entry;
    size_t kept; // of the entry's data, which starts at `back`
};

static void step_back(struct cursor *cursor)
{
    size_t left = cursor->tail.state->filled[cursor->sender] - cursor->back;
    cursor->has_entry = left >= sizeof(struct trailer) && cursor->shown < cursor->tail.size;
    if (!cursor->has_entry)
        return;
    cursor->back += sizeof(struct trailer);
    get(cursor->tail, cursor->sender, cursor->back, &cursor->entry, sizeof(struct trailer));
    uint64_t covered = cursor->entry.length;
    cursor->kept = 0;
    if (cursor->entry.kind == TAIL_DATA) {
        size_t limit = MIN(left - sizeof(struct trailer), cursor->tail.size - cursor->shown);
        cursor->kept = (size_t)MIN(covered, limit);
        cursor->has_entry = cursor->kept > 0 || covered == 0;
        covered = cursor->kept;
    }
    cursor->back += cursor->kept;
    cursor->shown += cursor->kept;
    cursor->offset -= MIN(covered, cursor->offset);
}

// Each byte becomes the character with its number, so that any bytes survive JSON.
static json_t *describe_data(const struct cursor *cursor)
{
    AUTO_FREE uint8_t *bytes = malloc(3 * cursor->kept + 1);
    if (!bytes)
        return NULL;
    get(cursor->tail, cursor->sender, cursor->back, bytes, cursor->kept);
    uint8_t *text = bytes + cursor->kept;
    size_t length = 0;
    for (size_t i = 0; i < cursor->kept; i++) {
        if (bytes[i] >= 0x80)
            text[length++] = (uint8_t)(0xc0 | bytes[i] >> 6);
        text[length++] = bytes[i] >= 0x80 ? bytes[i] & 0xbf : bytes[i];
    }
    return json_stringn_nocheck((const char *)text, length);
}

static json_t *describe_gap(enum side sender, json_t *seconds, uint64_t length, const char *why)
{
    return json_pack("{ss so ss sI ss}", "sender", side_word(sender), "seconds", seconds, "data",
                     "", "missing_bytes", (json_int_t)length, "why", why);
}

static json_t *describe_entry(const struct cursor *cursor, json_t *seconds)
{
    if (cursor->entry.kind != TAIL_DATA)
        return describe_gap(cursor->sender, seconds, cursor->entry.length,
                            cursor->entry.kind == TAIL_SPLICED ? "spliced" : "unseen");
    return json_pack("{ss so so}", "sender", side_word(cursor->sender), "seconds", seconds, "data",
                     describe_data(cursor));
}

static json_t *reversed(json_t *array)
{
    json_t *out = array ? json_array() : NULL;
    for (size_t i = json_array_size(array); i > 0; i--)
        out = json_appended(out, json_incref(json_array_get(array, i - 1)));
    json_decref(array);
    return out;
}

json_t *tail_describe(json_t *out, struct tail tail, nanoseconds start, const uint64_t totals[2])
{
    json_t *entries = json_array(); // newest first
    json_t *finishes = json_array();
    struct cursor cursors[2];
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        uint64_t offset = tail.state->offsets[side];
        cursors[side] = (struct cursor){.tail = tail, .sender = side, .offset = offset};
        step_back(&cursors[side]);
        if (totals[side] > offset)
            entries = json_appended(
                entries, describe_gap(side, json_null(), totals[side] - offset, "unseen"));
    }
    while (cursors[0].has_entry || cursors[1].has_entry) {
        bool is_second = !cursors[0].has_entry ||
                         (cursors[1].has_entry && cursors[1].entry.time > cursors[0].entry.time);
        struct cursor *cursor = &cursors[is_second];
        json_t *seconds = json_seconds(MAX(cursor->entry.time - start, 0));
        if (cursor->entry.kind == TAIL_END)
            finishes =
                json_appended(finishes, json_pack("{ss so}", "sender", side_word(cursor->sender),
                                                  "seconds", seconds));
        else
            entries = json_appended(entries, describe_entry(cursor, seconds));
        step_back(cursor);
        if (!cursor->has_entry && cursor->offset)
            entries = json_appended(
                entries, describe_gap(cursor->sender, json_null(), cursor->offset, "earlier"));
    }
    out = json_with(out, "conversation", reversed(entries));
    return json_with(out, "finishes", reversed(finishes));
}
