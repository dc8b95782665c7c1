#include "ctl/capture/reorder.h"

#include <errno.h>

struct held {
    struct heap_node by_offset;
    struct list by_age;
    struct reorder *owner;
    struct piece piece;
    char bytes[];
};

void reorder_init(struct reorder *reorder, struct reorder_shared *shared, struct flow *flow,
                  enum side sender)
{
    *reorder = (struct reorder){.shared = shared, .flow = flow, .sender = sender};
}

void reorder_set_start(struct reorder *reorder, uint32_t sequence)
{
    if (!reorder->has_sequence)
        reorder->next_sequence = sequence;
    reorder->has_sequence = true;
}

static struct flow_stream *stream_of(const struct reorder *reorder)
{
    return &reorder->flow->streams[reorder->sender];
}

static int64_t next_offset(const struct reorder *reorder)
{
    return (int64_t)stream_of(reorder)->offset;
}

// Sequence numbers wrap around, so choose the nearest offset that fits.
static int64_t offset_of(const struct reorder *reorder, uint32_t sequence)
{
    return next_offset(reorder) + (int32_t)(sequence - reorder->next_sequence);
}

static void emit(struct reorder *reorder, struct flow_event *event)
{
    struct flow_stream *stream = stream_of(reorder);
    event->flow = reorder->flow;
    event->sender = reorder->sender;
    event->offset = stream->offset;
    stream->offset += event->length;
    reorder->next_sequence += (uint32_t)event->length;
    reorder->is_in_gap = event->kind == FLOW_GAP;
    reorder->shared->handler(reorder->shared->context, event);
}

static void emit_gap_to(struct reorder *reorder, int64_t offset, nanoseconds time)
{
    struct flow_stream *stream = stream_of(reorder);
    if (offset <= next_offset(reorder) || stream->is_finished)
        return;
    uint64_t length = (uint64_t)offset - stream->offset;
    stream->gaps += !reorder->is_in_gap;
    stream->missing_bytes += length;
    emit(reorder, &(struct flow_event){.kind = FLOW_GAP, .time = time, .length = length});
}

// Reports the piece's new bytes, after a gap if the piece starts beyond the next offset.
static void deliver(struct reorder *reorder, int64_t offset, const struct piece *piece)
{
    struct flow_stream *stream = stream_of(reorder);
    if (stream->is_finished)
        return;
    emit_gap_to(reorder, offset, piece->time);
    int64_t known = next_offset(reorder) - offset;
    if (known < (int64_t)piece->bytes.length) {
        struct flow_event event = {
            .kind = FLOW_DATA,
            .time = piece->time,
            .length = piece->bytes.length - (size_t)known,
            .bytes = piece->bytes.data + known,
            .file_offset = piece->file_offset < 0 ? -1 : piece->file_offset + known,
        };
        stream->bytes += event.length;
        emit(reorder, &event);
    }
    int64_t end = offset + (int64_t)(piece->bytes.length + piece->missing);
    emit_gap_to(reorder, end, piece->time);
    if (piece->is_last && end == next_offset(reorder)) {
        stream->is_finished = true;
        emit(reorder, &(struct flow_event){.kind = FLOW_FINISH, .time = piece->time});
    }
}

// Delivers the held pieces that start at or before `limit`, and any that are then contiguous.
static void release(struct reorder *reorder, int64_t limit)
{
    while (reorder->held.first && reorder->held.first->offset <= MAX(limit, next_offset(reorder))) {
        struct held *held = CONTAINER_OF(heap_pop(&reorder->held), struct held, by_offset);
        list_remove(&held->by_age);
        reorder->shared->held_bytes -= sizeof(*held) + held->piece.bytes.length;
        deliver(reorder, held->by_offset.offset, &held->piece);
        free(held);
    }
}

static void skip_hole(struct reorder *reorder)
{
    reorder->shared->holes_skipped++;
    release(reorder, reorder->held.first->offset);
}

static int hold(struct reorder *reorder, int64_t offset, const struct piece *piece)
{
    struct held *held = malloc(sizeof(*held) + piece->bytes.length);
    if (!held)
        return -ENOMEM;
    *held = (struct held){.owner = reorder, .piece = *piece};
    held->piece.bytes.data = memcpy(held->bytes, piece->bytes.data, piece->bytes.length);
    heap_push(&reorder->held, &held->by_offset, offset);

    struct reorder_shared *shared = reorder->shared;
    list_append(&shared->held, &held->by_age);
    shared->held_bytes += sizeof(*held) + piece->bytes.length;
    while (shared->held_bytes > shared->max_held_bytes)
        skip_hole(CONTAINER_OF(shared->held.next, struct held, by_age)->owner);
    return 0;
}

static void note_sent(struct reorder *reorder, int64_t offset)
{
    if (reorder->has_sequence && offset > (int64_t)reorder->furthest)
        reorder->furthest = (uint64_t)offset;
}

int reorder_add(struct reorder *reorder, uint32_t sequence, const struct piece *piece)
{
    if (piece->bytes.length + piece->missing == 0 && !piece->is_last) {
        note_sent(reorder, offset_of(reorder, sequence));
        return 0;
    }
    reorder_set_start(reorder, sequence);
    int64_t offset = offset_of(reorder, sequence);
    if (offset > next_offset(reorder))
        return stream_of(reorder)->is_finished ? 0 : hold(reorder, offset, piece);
    deliver(reorder, offset, piece);
    release(reorder, 0);
    return 0;
}

void reorder_expect(struct reorder *reorder, uint32_t sequence, size_t length)
{
    reorder_set_start(reorder, sequence);
    reorder->expected = MAX(reorder->expected, offset_of(reorder, sequence) + (int64_t)length);
}

void reorder_acknowledge(struct reorder *reorder, uint32_t sequence)
{
    int64_t offset = offset_of(reorder, sequence);
    note_sent(reorder, offset);
    release(reorder, offset - 1);
}

void reorder_skip_to(struct reorder *reorder, uint32_t sequence, nanoseconds time)
{
    reorder_set_start(reorder, sequence);
    int64_t offset = offset_of(reorder, sequence);
    release(reorder, offset);
    emit_gap_to(reorder, offset, time);
}

void reorder_flush(struct reorder *reorder)
{
    release(reorder, INT64_MAX);
    // A single extra sequence number may be a FIN that the capture missed.
    if (reorder->furthest > stream_of(reorder)->offset + 1)
        emit_gap_to(reorder, (int64_t)reorder->furthest, reorder->flow->last_time);
    emit_gap_to(reorder, reorder->expected, reorder->flow->last_time);
    reorder->furthest = stream_of(reorder)->offset;
}

uint64_t reorder_count_late(struct reorder *reorder, uint32_t sequence, size_t length)
{
    if (length == 0 || stream_of(reorder)->is_finished)
        return 0;
    reorder_set_start(reorder, sequence);
    uint64_t before = reorder->furthest;
    note_sent(reorder, offset_of(reorder, sequence) + (int64_t)length);
    return MIN(reorder->furthest - before, length);
}
