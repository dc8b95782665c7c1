// Checks that the capture reader keeps the invariants in flow.h, and that it reports the same
// events for a file, for that file gzipped, and for the same bytes in memory.
#include <stdio.h>

#include "ctl/capture/reader.h"
#include "fuzz.h"
#include "spliced/base/map.h"

// Low limits, so that a small capture reaches each of them.
static const struct tracker_limits limits = {
    .open = 4, .ended = 2, .held_bytes = 600, .fragment_bytes = 1500};

struct observed {
    struct bytes file;
    uint64_t opened[2]; // TCP and UDP
    uint64_t ended, hash;
};

int __real_tracker_init(struct tracker *, struct tracker_limits, flow_handler *, void *);
int __wrap_tracker_init(struct tracker *, struct tracker_limits, flow_handler *, void *);
int __wrap_output_complain(const char *message);

int __wrap_tracker_init(struct tracker *tracker, UNUSED struct tracker_limits usual,
                        flow_handler *handler, void *context)
{
    return __real_tracker_init(tracker, limits, handler, context);
}

int __wrap_output_complain(const char *message)
{
    require(text_is_printable(message));
    return EXIT_FAILURE;
}

void fuzz_prepare(void)
{
}

static void follow_stream(const struct observed *observed, const struct flow_event *event,
                          struct flow_stream *seen)
{
    require(!seen->is_finished && event->offset == seen->offset);
    if (event->flow->is_udp)
        require(event->kind != FLOW_FINISH);
    else
        require((event->length == 0) == (event->kind == FLOW_FINISH));
    require(!__builtin_add_overflow(seen->offset, event->length, &seen->offset));
    seen->is_finished = event->kind == FLOW_FINISH;
    *(event->kind == FLOW_DATA ? &seen->bytes : &seen->missing_bytes) += event->length;
    if (event->kind != FLOW_DATA || event->file_offset < 0)
        return;
    require((uint64_t)event->file_offset + event->length <= observed->file.length);
    require(memcmp(event->bytes, observed->file.data + event->file_offset, event->length) == 0);
}

static void on_event(void *context, const struct flow_event *event)
{
    struct observed *observed = context;
    struct flow *flow = event->flow;
    require((flow->user == NULL) == (event->kind == FLOW_OPEN));
    require(event->time >= 0 && flow->first_time <= flow->last_time);
    if (event->kind == FLOW_OPEN) {
        require(flow->number == observed->opened[flow->is_udp]);
        observed->opened[flow->is_udp]++;
        flow->user = exact_copy((const char *)flow->streams, sizeof(flow->streams));
    }
    struct flow_stream *seen = flow->user;
    if (event->kind != FLOW_OPEN && event->kind != FLOW_END)
        follow_stream(observed, event, &seen[event->sender]);
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        const struct flow_stream *reported = &flow->streams[side];
        require(reported->offset == seen[side].offset &&
                reported->is_finished == seen[side].is_finished);
        require(reported->bytes == seen[side].bytes &&
                reported->missing_bytes == seen[side].missing_bytes);
        require(reported->offset == reported->start + reported->bytes + reported->missing_bytes);
        require(reported->gaps > 0 || reported->missing_bytes == 0);
        require(reported->gaps == 0 || reported->missing_bytes > 0 || flow->is_udp);
    }
    uint64_t fields[] = {event->kind,   flow->number,  flow->ending,         event->sender,
                         event->offset, event->length, (uint64_t)event->time};
    observed->hash = hash_bytes(fields, sizeof(fields), observed->hash);
    if (event->kind == FLOW_DATA)
        observed->hash = hash_bytes(event->bytes, (size_t)event->length, observed->hash);
    if (event->kind == FLOW_END) {
        observed->ended++;
        free(flow->user);
        flow->user = NULL;
    }
}

static struct observed read_as_file(const char *path, struct bytes file)
{
    struct observed observed = {.file = file};
    AUTO_READER struct reader *reader = reader_open(path, on_event, &observed);
    require(reader);
    while (reader_step(reader) > 0) {
        require(reader->tracker.open_count <= limits.open);
        require(reader->udp_tracker.open_count <= limits.open);
        require(reader->tracker.shared.held_bytes <= limits.held_bytes);
        // Old fragments are evicted before a new one is added, so one may exceed the limit.
        require(reader->decoder.fragments.held_bytes <= limits.fragment_bytes + 256 * KIB);
    }
    require(observed.ended == observed.opened[0] + observed.opened[1]);
    require(observed.opened[0] == reader->tracker.flow_count &&
            observed.opened[1] == reader->udp_tracker.flow_count);
    require(reader->tracker.shared.held_bytes == 0 && reader->decoder.fragments.held_bytes == 0);
    require(!reader->has_offsets || reader->offset <= file.length);
    return observed;
}

// Gives each block its own allocation, freed before the next is read, so that ASan sees stale
// reads.
static struct observed read_by_blocks(const char *path, struct bytes file)
{
    static struct block_parser parser;
    parser = (struct block_parser){0};
    struct observed observed = {.file = file};
    struct reader *reader = reader_open(path, on_event, &observed);
    require(reader);
    for (struct bytes rest = file;;) {
        struct packet packet;
        struct failure failure;
        ssize_t length = block_parse(&parser, rest, &packet, &failure);
        if (length <= 0)
            break;
        require((size_t)length <= rest.length);
        AUTO_FREE char *block = exact_copy(rest.data, (size_t)length);
        require(reader_take(reader, (struct bytes){block, (size_t)length}) == length);
        rest = (struct bytes){rest.data + length, rest.length - (size_t)length};
    }
    reader_close(&reader);
    return observed;
}

// Level 0 (no compression) is fast, and takes the same code path in the reader.
static void add_gzip_member(struct text *out, const char *bytes, size_t length)
{
    z_stream stream = {.next_in = (Bytef *)bytes, .avail_in = (uInt)length};
    require(deflateInit2(&stream, 0, Z_DEFLATED, 16 + 9, 1, Z_DEFAULT_STRATEGY) == Z_OK);
    for (int result = Z_OK; result == Z_OK;) {
        Bytef packed[4096];
        stream.next_out = packed;
        stream.avail_out = sizeof(packed);
        result = deflate(&stream, Z_FINISH);
        text_add_bytes(out, packed, sizeof(packed) - stream.avail_out);
    }
    deflateEnd(&stream);
}

static void put_in_file(struct bytes content, char path[static 32])
{
    snprintf(path, 32, "/proc/self/fd/%d", memory_file(content));
}

void fuzz_one(struct bytes input)
{
    char path[32];
    put_in_file(input, path);
    uint64_t hash = read_as_file(path, input).hash;
    if (input.length >= 2 && memcmp(input.data, "\x1f\x8b", 2) == 0)
        return;
    require(hash == read_by_blocks(path, input).hash);

    AUTO_TEXT struct text packed = {0};
    size_t half = input.length / 2;
    add_gzip_member(&packed, input.data, half);
    add_gzip_member(&packed, input.data + half, input.length - half);
    put_in_file((struct bytes){packed.data, packed.length}, path);
    require(hash == read_as_file(path, input).hash);
}
