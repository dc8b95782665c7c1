// The worker's side of a mirror. Nothing here blocks, and nothing changes the relay's own bytes.
//
// The path of a mirrored byte:
// 1. The relay reads the byte and tells its observers. proxy/observe/mirror_observer.c then calls
//    mirror_flow_copied() for a byte in memory, or mirror_flow_spliced() for a byte in a pipe.
// 2. select_piece() applies `direction=` and `first=`.
// 3. The byte joins this worker's queue to the sink (sink.h). A byte in memory is copied into the
//    queue's ring. A byte in a pipe is duplicated by tee(2) into the worker's empty scratch pipe,
//    and moved on to the queue's staging pipe; the ring records only the length. If the staging
//    pipe is full, the byte is read into the ring.
// 4. The sink's writer thread (writer.c) takes records from all queues, and formats them with
//    wire/capture/pcapng.c or dump.c.
// 5. output.c writes the result in batches to a destination: file.c, fifo.c or destination.c.
//
// A byte is dropped and counted if the ring is full, or if the pipe budget keeps the scratch pipe
// too small. Each record has its stream offset, so the capture then shows a gap.
//
// A datagram takes the same path through mirror_flow_datagram(), as one record of the ring.
//
// The ring is for bursts. Once a stream has filled it, the writer is the limit, and copying would
// waste the worker's time. So for a second, large pieces go only to the staging pipe.
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "mirror/sink.h"
#include "spliced/base/map.h"
#include "spliced/mirror/saved.h"
#include "spliced/mirror/scratch.h"
#include "spliced/wire/capture/pcapng.h"

// A backlog of this size wakes a polling writer at once. Even a few staged bytes take a whole slot
// of their pipe, so each staged record counts as a page more.
#define URGENT_BACKLOG (128 * KIB)
#define SLOT_WEIGHT (4 * KIB)

// Closed flows may use this much memory beyond `buffer=`, so that they still appear as gaps.
#define CLOSED_FLOWS_RESERVE MIB

// For OVERLOAD_PERIOD after the ring overflows, pieces of STREAM_PIECE or more are not copied.
#define OVERLOAD_PERIOD SECOND
#define STREAM_PIECE (16 * KIB)

// The max capacity of all of a sink's staging pipes, and of each one.
#define STAGING_TOTAL (8 * MIB)
#define MAX_STAGING MIB
#define GROWTH_RETRY_PERIOD SECOND

struct mirror_feeder {
    unsigned worker_index;
    struct scratch_pipe scratch;
};

// The bytes of one read by the relay that have yet to be queued.
struct piece {
    struct mirror_flow *flow;
    enum side sender;
    uint64_t offset;
    size_t length;
    nanoseconds time;
};

int mirror_feeder_open(unsigned worker_index, struct ev_loop *loop, struct mirror_feeder **feeder)
{
    struct mirror_feeder *made = malloc(sizeof(*made));
    if (!made)
        return -ENOMEM;
    made->worker_index = worker_index;
    int error = scratch_pipe_open(&made->scratch, loop);
    if (error < 0) {
        mirror_feeder_close(made);
        return error;
    }
    *feeder = made;
    return 0;
}

void mirror_feeder_close(struct mirror_feeder *feeder)
{
    if (!feeder)
        return;
    scratch_pipe_close(&feeder->scratch);
    free(feeder);
}

bool mirror_selects(const struct mirror_selection *selection, uint64_t connection_id,
                    const struct endpoint *client)
{
    if (selection->has_client && !cidr_contains(&selection->client, client))
        return false;
    return hash_bytes(&connection_id, sizeof(connection_id), 0) % SAMPLE_ALL < selection->sample;
}

static struct worker_queue *queue_of(const struct mirror_flow *flow)
{
    return &flow->sink->queues[flow->feeder->worker_index];
}

static void notify_writer(struct mirror_sink *sink, struct worker_queue *queue, size_t weight)
{
    queue->backlog += weight;
    bool is_urgent = queue->backlog >= URGENT_BACKLOG;
    if (is_urgent)
        queue->backlog = 0;
    enum writer_state state = sink->state;
    if ((state == WRITER_ASLEEP || (state == WRITER_POLLING && is_urgent)) &&
        atomic_compare_exchange_strong(&sink->state, &state, WRITER_BUSY))
        output_wake(&sink->output);
}

// Larger batches cost the writer less, so a large staging pipe may fill halfway before it is
// urgent.
static size_t staged_weight(const struct worker_queue *queue, size_t length)
{
    return (length + SLOT_WEIGHT) / MAX(queue->staging.capacity / (2 * URGENT_BACKLOG), 1);
}

// Returns NULL when the ring is full or nobody reads.
static struct record *reserve(const struct mirror_flow *flow, size_t *length)
{
    if (flow->sink->output.reader_state == READER_ABSENT)
        return NULL;
    return ring_reserve(&queue_of(flow)->ring, length);
}

// Queues the first `length` bytes of the piece, and leaves the rest in it.
static void push(struct piece *piece, struct record *record, enum record_kind kind, size_t length)
{
    struct mirror_flow *flow = piece->flow;
    *record = (struct record){.flow = flow,
                              .time = piece->time,
                              .offset = piece->offset,
                              .length = (uint32_t)length,
                              .kind = (uint8_t)kind,
                              .sender = (uint8_t)piece->sender};
    piece->offset += length;
    piece->length -= length;
    flow->has_queued = true;
    ring_push(&queue_of(flow)->ring, record);
    notify_writer(flow->sink, queue_of(flow),
                  kind == RECORD_STAGED ? staged_weight(queue_of(flow), length)
                                        : length + sizeof(*record));
}

// Queues a record without bytes. If the ring is full, a later record or the close makes up for it.
static void push_event(struct mirror_flow *flow, enum record_kind kind, enum side sender)
{
    struct piece event = {flow, sender, flow->selected[sender], 0, clock_wall()};
    struct record *record = reserve(flow, &event.length);
    if (record)
        push(&event, record, kind, 0);
}

static struct mirror_flow *new_flow(struct mirror_sink *sink, struct mirror_feeder *feeder,
                                    const struct mirror_selection *selection,
                                    const struct mirror_identity *identity)
{
    assert(feeder->worker_index < sink->queue_count);
    size_t listener_length = strnlen(identity->listener, CAPTURE_NAME_LONGEST);
    size_t server_length = strnlen(identity->server, CAPTURE_NAME_LONGEST);
    size_t size = sizeof(struct mirror_flow) + listener_length + server_length + 2;
    struct mirror_flow *flow = calloc(1, size);
    if (!flow)
        return NULL;
    flow->size = size;
    flow->sink = sink;
    flow->feeder = feeder;
    flow->shown = (struct capture_flow){
        .kind = identity->kind,
        .id = identity->id,
        .listener = memcpy(flow->names, identity->listener, listener_length),
        .server = memcpy(flow->names + listener_length + 1, identity->server, server_length),
        .first = selection->first,
        .client = identity->client,
        .local = identity->local,
        .server_port = selection->port ? selection->port : identity->server_port,
        .is_taken = {[SIDE_CLIENT] = selection->direction != MIRROR_FROM_SERVER,
                     [SIDE_SERVER] = selection->direction != MIRROR_FROM_CLIENT},
    };
    for (enum side sender = SIDE_CLIENT; sender <= SIDE_SERVER; sender++) {
        if (flow->shown.is_taken[sender])
            flow->limits[sender] =
                selection->first ? identity->offsets[sender] + selection->first : UINT64_MAX;
    }
    pcapng_choose_addresses(&flow->shown, (sink->seed >> 32) + identity->id);
    memcpy(flow->shown.offsets, identity->offsets, sizeof(identity->offsets));
    memcpy(flow->selected, identity->offsets, sizeof(identity->offsets));
    memcpy(flow->relayed, identity->offsets, sizeof(identity->offsets));
    return flow;
}

struct mirror_flow *mirror_flow_open(struct mirror_sink *sink, struct mirror_feeder *feeder,
                                     const struct mirror_selection *selection,
                                     const struct mirror_identity *identity)
{
    struct mirror_flow *flow = new_flow(sink, feeder, selection, identity);
    if (flow && identity->kind != CAPTURE_ONE_WAY)
        push_event(flow, RECORD_OPEN, SIDE_CLIENT);
    return flow;
}

struct mirror_flow *mirror_flow_inherit(struct mirror_sink *sink, struct mirror_feeder *feeder,
                                        const struct mirror_identity *identity)
{
    struct mirror_flow *flow = new_flow(sink, feeder, &(struct mirror_selection){0}, identity);
    if (flow)
        flow->has_queued = true;
    return flow;
}

// Applies `direction=` and `first=`.
static struct piece select_piece(struct mirror_flow *flow, enum side sender, uint64_t offset,
                                 size_t length, nanoseconds time)
{
    struct piece piece = {.flow = flow, .sender = sender, .offset = offset, .time = time};
    uint64_t limit = flow->limits[sender];
    flow->relayed[sender] = offset + length;
    if (offset < limit) {
        piece.length = (size_t)MIN(length, limit - offset);
        flow->selected[sender] = offset + piece.length;
    }
    return piece;
}

static void drop(const struct piece *piece)
{
    if (piece->length > 0)
        counter_add(&queue_of(piece->flow)->dropped_bytes, piece->length);
}

void mirror_flow_missed(struct mirror_flow *flow, enum side sender, uint64_t offset)
{
    uint64_t known = flow->relayed[sender];
    if (offset <= known)
        return;
    struct piece piece =
        select_piece(flow, sender, known, (size_t)MIN(offset - known, SIZE_MAX), 0);
    if (piece.length > 0)
        flow->sink->drop_cause = DROP_UNSEEN;
    drop(&piece);
}

void mirror_flow_copied(struct mirror_flow *flow, enum side sender, uint64_t offset,
                        const void *bytes, size_t length, nanoseconds time)
{
    struct piece piece = select_piece(flow, sender, offset, length, time);
    while (piece.length > 0) {
        size_t fits = piece.length;
        struct record *record = reserve(flow, &fits);
        if (!record)
            break;
        memcpy(record->bytes, (const uint8_t *)bytes + (piece.offset - offset), fits);
        push(&piece, record, RECORD_COPIED, fits);
    }
    drop(&piece);
}

void mirror_flow_datagram(struct mirror_flow *flow, enum side sender, const void *bytes,
                          size_t length)
{
    uint64_t offset = flow->relayed[sender];
    flow->relayed[sender] += length;
    if (offset >= flow->limits[sender])
        return;
    flow->selected[sender] = offset + length;
    uint64_t number = flow->selected_datagrams[sender]++;
    size_t size = sizeof(struct queued_datagram) + length;
    struct record *record = NULL;
    if (length <= CAPTURE_DATAGRAM_LONGEST && flow->sink->output.reader_state != READER_ABSENT)
        record = ring_reserve_whole(&queue_of(flow)->ring, size);
    if (!record) {
        counter_add(&queue_of(flow)->dropped_bytes, length);
        return;
    }
    struct queued_datagram *datagram = (void *)record->bytes;
    datagram->number = number;
    if (length > 0)
        memcpy(datagram->bytes, bytes, length);
    push(&(struct piece){flow, sender, offset, size, clock_wall()}, record, RECORD_DATAGRAM, size);
}

// Empties the scratch pipe, which holds the piece's next `held` bytes. Returns 0 or -ENOBUFS.
static int queue_scratch(struct piece *piece, size_t held)
{
    const struct mirror_feeder *feeder = piece->flow->feeder;
    size_t fits = 0;
    struct record *record = reserve(piece->flow, &fits);
    if (record)
        fits =
            pipe_move(feeder->scratch.ends.read_fd, queue_of(piece->flow)->staging.write_fd, held);
    if (record && fits > 0)
        push(piece, record, RECORD_STAGED, fits);
    for (held -= fits; held > 0; held -= fits) {
        fits = held;
        record = reserve(piece->flow, &fits);
        if (!record) {
            pipe_discard(feeder->scratch.ends.read_fd, piece->flow->sink->output.null_fd, held);
            return -ENOBUFS;
        }
        pipe_take(feeder->scratch.ends.read_fd, record->bytes, fits);
        push(piece, record, RECORD_COPIED, fits);
    }
    return 0;
}

static size_t tee_into(const struct pipe_ends *ends, int pipe_fd, size_t length)
{
    ssize_t teed = tee(pipe_fd, ends->write_fd, length, SPLICE_F_NONBLOCK);
    return teed > 0 ? (size_t)teed : 0;
}

// The writer shrinks the staging pipe again when it is idle.
static void grow_staging(const struct mirror_sink *sink, struct worker_queue *queue)
{
    size_t wanted = MIN(MAX_STAGING, STAGING_TOTAL / sink->queue_count);
    if (queue->staging.capacity >= wanted || clock_now() < queue->next_growth)
        return;
    if (pipe_ends_grow(&queue->staging, wanted, PIPE_BUFFER) < wanted)
        queue->next_growth = clock_now() + GROWTH_RETRY_PERIOD;
}

// Returns 0, or -ENOBUFS if the ring is full.
static int stage_or_copy(struct piece *piece, int pipe_fd, size_t pipe_capacity)
{
    struct mirror_flow *flow = piece->flow;
    size_t fits = piece->length;
    if (!reserve(flow, &fits))
        return -ENOBUFS;
    // The scratch pipe grows first: a small one loses bytes, a small staging pipe only costs a
    // copy.
    scratch_pipe_prepare(&flow->feeder->scratch, pipe_capacity);
    grow_staging(flow->sink, queue_of(flow));
    size_t teed = tee_into(&flow->feeder->scratch.ends, pipe_fd, piece->length);
    // tee always starts at the pipe's first byte, so a second call could not get the rest.
    if (teed < piece->length)
        flow->sink->drop_cause = DROP_SMALL_PIPE;
    return teed > 0 ? queue_scratch(piece, teed) : 0;
}

// For an overloaded queue: tees straight into the staging pipe, and never copies. Does nothing
// while that pipe is known to be full.
static void stage(struct piece *piece, int pipe_fd)
{
    struct worker_queue *queue = queue_of(piece->flow);
    uint64_t unstaged = counter_read(&queue->unstaged);
    size_t nothing = 0;
    struct record *record =
        unstaged >= queue->staging_full_until ? reserve(piece->flow, &nothing) : NULL;
    if (!record)
        return;
    grow_staging(piece->flow->sink, queue);
    size_t teed = tee_into(&queue->staging, pipe_fd, piece->length);
    bool is_full = teed < piece->length;
    if (is_full)
        queue->staging_full_until = unstaged + 1;
    if (teed > 0)
        push(piece, record, RECORD_STAGED, teed);
    // Small packets use up the pipe's slots before their bytes make the backlog urgent.
    if (is_full)
        notify_writer(piece->flow->sink, queue, URGENT_BACKLOG);
}

static bool is_overloaded(const struct worker_queue *queue, nanoseconds now)
{
    nanoseconds since = now - queue->overflowed_at;
    return since >= 0 && since < OVERLOAD_PERIOD;
}

void mirror_flow_spliced(struct mirror_flow *flow, enum side sender, uint64_t offset, int pipe_fd,
                         size_t pipe_capacity, size_t length)
{
    struct piece piece = select_piece(flow, sender, offset, length, clock_wall());
    if (piece.length > 0 && flow->sink->output.reader_state == READER_PRESENT) {
        struct worker_queue *queue = queue_of(flow);
        if (piece.length >= STREAM_PIECE && is_overloaded(queue, piece.time))
            stage(&piece, pipe_fd);
        else if (stage_or_copy(&piece, pipe_fd, pipe_capacity) < 0)
            queue->overflowed_at = piece.time;
    }
    drop(&piece);
}

void mirror_flow_finished(struct mirror_flow *flow, enum side sender)
{
    flow->is_finished[sender] = true;
    push_event(flow, RECORD_FINISH, sender);
}

void mirror_flow_close(struct mirror_flow *flow, const char *reason, enum capture_reset reset)
{
    struct mirror_sink *sink = flow->sink;
    struct worker_queue *queue = queue_of(flow);
    if (!flow->has_queued) {
        // The writer does not know this flow, so it can be left out to keep memory bounded.
        bool is_unwanted = sink->output.reader_state == READER_ABSENT;
        if (is_unwanted || sink->budget.used > sink->budget.limit + CLOSED_FLOWS_RESERVE) {
            counter_add(&queue->dropped_flows, !is_unwanted);
            free(flow);
            return;
        }
    }
    flow->reason = reason;
    bool is_finished = flow->is_finished[SIDE_CLIENT] && flow->is_finished[SIDE_SERVER];
    flow->reset = reset == CAPTURE_RESET_NONE && !is_finished ? CAPTURE_RESET_PROXY : reset;
    flow->closed_at = clock_wall();
    flow->closed_after = queue->ring.pushed;
    size_t size = flow->size;
    sink->budget.used += size;
    flow->next = queue->closed;
    while (!atomic_compare_exchange_weak(&queue->closed, &flow->next, flow))
        continue;
    notify_writer(sink, queue, size);
}

void mirror_flow_leave(struct mirror_flow *flow)
{
    mirror_flow_close(flow, NULL, CAPTURE_RESET_NONE);
}
