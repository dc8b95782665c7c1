// The capture reader keeps the promises of flow.h, and tells the same of a file and of memory.
#include <stdio.h>

#include "fuzz.h"
#include "spliced/base/map.h"
#include "spliced/ctl/capture/reader.h"

// Small enough for a small capture to reach each of them.
static const struct tracker_limits limits = {.open = 4, .ended = 2, .held_bytes = 600};

struct witness {
    struct bytes file;
    uint64_t opened, ended, hash;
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

static void follow_stream(const struct witness *witness, const struct flow_event *event,
                          struct flow_stream *seen)
{
    require(!seen->is_finished && event->offset == seen->offset);
    require((event->length == 0) == (event->kind == FLOW_FINISH));
    require(!__builtin_add_overflow(seen->offset, event->length, &seen->offset));
    seen->is_finished = event->kind == FLOW_FINISH;
    *(event->kind == FLOW_DATA ? &seen->bytes : &seen->missing_bytes) += event->length;
    if (event->kind != FLOW_DATA)
        return;
    require(event->file_offset >= 0 &&
            (uint64_t)event->file_offset + event->length <= witness->file.length);
    require(memcmp(event->bytes, witness->file.data + event->file_offset, event->length) == 0);
}

static void on_event(void *context, const struct flow_event *event)
{
    struct witness *witness = context;
    struct flow *flow = event->flow;
    require((flow->user == NULL) == (event->kind == FLOW_OPEN));
    require(event->time >= 0 && flow->first_time <= flow->last_time);
    if (event->kind == FLOW_OPEN) {
        require(flow->number == witness->opened);
        witness->opened++;
        flow->user = exact_copy((const char *)flow->streams, sizeof(flow->streams));
    }
    struct flow_stream *seen = flow->user;
    if (event->kind != FLOW_OPEN && event->kind != FLOW_END)
        follow_stream(witness, event, &seen[event->sender]);
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        const struct flow_stream *told = &flow->streams[side];
        require(told->offset == seen[side].offset && told->is_finished == seen[side].is_finished);
        require(told->bytes == seen[side].bytes && told->missing_bytes == seen[side].missing_bytes);
        require(told->offset == told->start + told->bytes + told->missing_bytes);
        require((told->gaps == 0) == (told->missing_bytes == 0));
    }
    uint64_t facts[] = {event->kind,   flow->number,  flow->ending,         event->sender,
                        event->offset, event->length, (uint64_t)event->time};
    witness->hash = hash_bytes(facts, sizeof(facts), witness->hash);
    if (event->kind == FLOW_END) {
        witness->ended++;
        free(flow->user);
        flow->user = NULL;
    }
}

static struct witness read_as_file(const char *path, struct bytes file)
{
    struct witness witness = {.file = file};
    AUTO_READER struct reader *reader = reader_open(path, on_event, &witness);
    require(reader);
    while (reader_step(reader) > 0) {
        require(reader->tracker.open_count <= limits.open);
        require(reader->tracker.shared.held_bytes <= limits.held_bytes);
    }
    require(witness.ended == witness.opened && witness.opened == reader->tracker.flow_count);
    require(reader->tracker.shared.held_bytes == 0 && reader->offset <= file.length);
    return witness;
}

// Each block lies alone in memory, and is gone before the next is read.
static struct witness read_by_blocks(const char *path, struct bytes file)
{
    static struct block_parser scout;
    scout = (struct block_parser){0};
    struct witness witness = {.file = file};
    struct reader *reader = reader_open(path, on_event, &witness);
    require(reader);
    for (struct bytes rest = file;;) {
        struct packet packet;
        struct failure failure;
        ssize_t length = block_parse(&scout, rest, &packet, &failure);
        if (length <= 0)
            break;
        require((size_t)length <= rest.length);
        AUTO_FREE char *block = exact_copy(rest.data, (size_t)length);
        require(reader_take(reader, (struct bytes){block, (size_t)length}) == length);
        rest = (struct bytes){rest.data + length, rest.length - (size_t)length};
    }
    reader_close(&reader);
    return witness;
}

void fuzz_one(struct bytes input)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", memory_file(input));
    require(read_as_file(path, input).hash == read_by_blocks(path, input).hash);
}
