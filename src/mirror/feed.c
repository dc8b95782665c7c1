// The worker's side of a mirror. Nothing here waits.
//
// Copied bytes go into the ring. Spliced bytes are teed into the worker's empty scratch pipe and
// move on to the lane's staging pipe, and the ring notes how many. Only what that pipe will not
// take is read into the ring. What finds no room is counted, and the offsets then show a gap.
//
// The ring is for bursts. Once a stream has filled it, the writer is the limit, and copying would
// cost the worker much and save nothing. For a while, streams then get the staging pipe alone.
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "mirror/sink.h"
#include "spliced/base/map.h"
#include "spliced/mirror/saved.h"
#include "spliced/mirror/scratch.h"
#include "spliced/wire/capture/pcapng.h"

// A backlog that cuts the writer's nap short. Staged bytes fill their pipe by slots, so even a few
// weigh as much as a page.
#define URGENT_BACKLOG (128 * KIB)
#define SLOT_WEIGHT (4 * KIB)

// How far past `buffer=` closed flows may wait, to be shown as gaps.
#define CLOSED_FLOWS_RESERVE MIB

// After an overflow, for how long pieces of which size are not copied.
#define OVERLOAD_PERIOD SECOND
#define STREAM_PIECE (16 * KIB)

// The staging pipes of one sink, together and each.
#define STAGING_TOTAL (8 * MIB)
#define MAX_STAGING MIB
#define GROWTH_RETRY_PERIOD SECOND

struct mirror_feeder {
    unsigned worker_index;
    struct scratch_pipe scratch;
};

// Bytes on their way into a lane.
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

static struct lane *lane_of(const struct mirror_flow *flow)
{
    return &flow->sink->lanes[flow->feeder->worker_index];
}

static void call_writer(struct mirror_sink *sink, struct lane *lane, size_t weight)
{
    lane->backlog += weight;
    bool is_urgent = lane->backlog >= URGENT_BACKLOG;
    if (is_urgent)
        lane->backlog = 0;
    enum writer_state state = sink->state;
    if ((state == WRITER_ASLEEP || (state == WRITER_NAPPING && is_urgent)) &&
        atomic_compare_exchange_strong(&sink->state, &state, WRITER_BUSY))
        output_wake(&sink->output);
}

// Returns NULL when the ring is full or nobody reads.
static struct record *reserve(const struct mirror_flow *flow, size_t *length)
{
    if (flow->sink->output.reader_state == READER_ABSENT)
        return NULL;
    return ring_reserve(&lane_of(flow)->ring, length);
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
    ring_push(&lane_of(flow)->ring, record);
    call_writer(flow->sink, lane_of(flow),
                length + (kind == RECORD_STAGED ? SLOT_WEIGHT : sizeof(*record)));
}

// If this finds no room, a later event or the close makes up for it.
static void push_mark(struct mirror_flow *flow, enum record_kind kind, enum side sender)
{
    struct piece mark = {flow, sender, flow->selected[sender], 0, clock_wall()};
    struct record *record = reserve(flow, &mark.length);
    if (record)
        push(&mark, record, kind, 0);
}

static struct mirror_flow *new_flow(struct mirror_sink *sink, struct mirror_feeder *feeder,
                                    const struct mirror_selection *selection,
                                    const struct mirror_identity *identity)
{
    assert(feeder->worker_index < sink->lane_count);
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
    if (flow)
        push_mark(flow, RECORD_OPEN, SIDE_CLIENT);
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
                                 size_t length)
{
    struct piece piece = {.flow = flow, .sender = sender, .offset = offset};
    uint64_t limit = flow->limits[sender];
    flow->relayed[sender] = offset + length;
    if (offset < limit) {
        piece.length = (size_t)MIN(length, limit - offset);
        piece.time = clock_wall();
        flow->selected[sender] = offset + piece.length;
    }
    return piece;
}

static void drop(const struct piece *piece)
{
    if (piece->length > 0)
        counter_add(&lane_of(piece->flow)->dropped_bytes, piece->length);
}

void mirror_flow_missed(struct mirror_flow *flow, enum side sender, uint64_t offset)
{
    uint64_t known = flow->relayed[sender];
    if (offset <= known)
        return;
    struct piece piece = select_piece(flow, sender, known, (size_t)MIN(offset - known, SIZE_MAX));
    if (piece.length > 0)
        flow->sink->drop_cause = DROP_UNSEEN;
    drop(&piece);
}

void mirror_flow_copied(struct mirror_flow *flow, enum side sender, uint64_t offset,
                        const void *bytes, size_t length)
{
    struct piece piece = select_piece(flow, sender, offset, length);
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

// Empties the scratch pipe, which holds the piece's next `held` bytes. Returns 0 or -ENOBUFS.
static int pass_on(struct piece *piece, size_t held)
{
    const struct mirror_feeder *feeder = piece->flow->feeder;
    size_t fits = 0;
    struct record *record = reserve(piece->flow, &fits);
    if (record)
        fits =
            pipe_move(feeder->scratch.ends.read_fd, lane_of(piece->flow)->staging.write_fd, held);
    if (record && fits > 0)
        push(piece, record, RECORD_STAGED, fits);
    for (held -= fits; held > 0; held -= fits) {
        fits = held;
        record = reserve(piece->flow, &fits);
        if (!record) {
            pipe_discard(feeder->scratch.ends.read_fd, piece->flow->sink->output.drain_fd, held);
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

// The writer shrinks it again when it has no work.
static void grow_staging(const struct mirror_sink *sink, struct lane *lane)
{
    size_t wanted = MIN(MAX_STAGING, STAGING_TOTAL / sink->lane_count);
    if (lane->staging.capacity >= wanted || clock_now() < lane->next_growth)
        return;
    if (pipe_ends_grow(&lane->staging, wanted, PIPE_BUFFER) < wanted)
        lane->next_growth = clock_now() + GROWTH_RETRY_PERIOD;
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
    grow_staging(flow->sink, lane_of(flow));
    size_t teed = tee_into(&flow->feeder->scratch.ends, pipe_fd, piece->length);
    // tee always starts at the pipe's first byte, so a second call could not get the rest.
    if (teed < piece->length)
        flow->sink->drop_cause = DROP_SMALL_PIPE;
    return teed > 0 ? pass_on(piece, teed) : 0;
}

// One system call at most, and none while the staging pipe is known to be full.
static void stage(struct piece *piece, int pipe_fd)
{
    struct lane *lane = lane_of(piece->flow);
    uint64_t unstaged = counter_read(&lane->unstaged);
    size_t nothing = 0;
    struct record *record =
        unstaged >= lane->staging_opens_at ? reserve(piece->flow, &nothing) : NULL;
    if (!record)
        return;
    grow_staging(piece->flow->sink, lane);
    size_t teed = tee_into(&lane->staging, pipe_fd, piece->length);
    if (teed < piece->length)
        lane->staging_opens_at = unstaged + 1;
    if (teed > 0)
        push(piece, record, RECORD_STAGED, teed);
}

static bool is_overloaded(const struct lane *lane, nanoseconds now)
{
    nanoseconds since = now - lane->overflowed_at;
    return since >= 0 && since < OVERLOAD_PERIOD;
}

void mirror_flow_spliced(struct mirror_flow *flow, enum side sender, uint64_t offset, int pipe_fd,
                         size_t pipe_capacity, size_t length)
{
    struct piece piece = select_piece(flow, sender, offset, length);
    if (piece.length > 0 && flow->sink->output.reader_state == READER_PRESENT) {
        struct lane *lane = lane_of(flow);
        if (piece.length >= STREAM_PIECE && is_overloaded(lane, piece.time))
            stage(&piece, pipe_fd);
        else if (stage_or_copy(&piece, pipe_fd, pipe_capacity) < 0)
            lane->overflowed_at = piece.time;
    }
    drop(&piece);
}

void mirror_flow_finished(struct mirror_flow *flow, enum side sender)
{
    flow->is_finished[sender] = true;
    push_mark(flow, RECORD_FINISH, sender);
}

void mirror_flow_close(struct mirror_flow *flow, const char *reason, enum capture_reset reset)
{
    struct mirror_sink *sink = flow->sink;
    struct lane *lane = lane_of(flow);
    if (!flow->has_queued) {
        // The writer has never heard of this flow, so it can be left out to keep memory bounded.
        bool is_unwanted = sink->output.reader_state == READER_ABSENT;
        if (is_unwanted || sink->budget.used > sink->budget.limit + CLOSED_FLOWS_RESERVE) {
            counter_add(&lane->dropped_flows, !is_unwanted);
            free(flow);
            return;
        }
    }
    flow->reason = reason;
    bool is_finished = flow->is_finished[SIDE_CLIENT] && flow->is_finished[SIDE_SERVER];
    flow->reset = reset == CAPTURE_RESET_NONE && !is_finished ? CAPTURE_RESET_PROXY : reset;
    flow->closed_at = clock_wall();
    flow->closed_after = lane->ring.pushed;
    size_t size = flow->size;
    sink->budget.used += size;
    flow->next = lane->closed;
    while (!atomic_compare_exchange_weak(&lane->closed, &flow->next, flow))
        continue;
    call_writer(sink, lane, size);
}

void mirror_flow_leave(struct mirror_flow *flow)
{
    mirror_flow_close(flow, NULL, CAPTURE_RESET_NONE);
}
