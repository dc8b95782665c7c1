// The writer thread: takes records and closes from all lanes, oldest first, and frames them.
#include <errno.h>
#include <inttypes.h>

#include "mirror/sink.h"

// Events between two looks at the destination and the conf.
#define ROUND_LENGTH 1024

// While traffic flows the writer naps, and workers need not wake it for small messages.
#define NAP (5 * MILLISECOND)
#define NAPS_BEFORE_SLEEP 20
#define READER_SEARCH_PERIOD (50 * MILLISECOND)
#define SHRINK_PERIOD SECOND

// Frames one event, after the flow's introduction if this capture lacks it.
static void show(struct mirror_sink *sink, struct mirror_flow *flow,
                 const struct capture_event *event)
{
    struct output *output = &sink->output;
    const struct capture_format *format = output->destination.format;
    size_t payload = event->kind == CAPTURE_DATA ? (size_t)event->length : 0;
    while (output->is_attached) {
        struct capture_flow before = flow->shown;
        if (flow->epoch != output->epoch)
            capture_join(format, &output->pending, &flow->shown, event->time,
                         sink->seed + output->epoch);
        flow->epoch = output->epoch;
        capture_add(format, &output->pending, &flow->shown, event);
        if (output_end_unit(output, payload))
            return;
        flow->shown = before;
    }
    counter_add(&output->dropped_bytes, payload);
}

static void show_data(struct mirror_sink *sink, struct lane *lane, const struct record *record,
                      struct capture_event *event)
{
    struct output *output = &sink->output;
    bool is_staged = record->kind == RECORD_STAGED;
    size_t left = record->length;
    if (is_staged && output->destination.format == &capture_raw) {
        left = output_splice(output, lane->staging.read_fd, left);
        record->flow->shown.offsets[record->sender] = record->offset + record->length - left;
    }
    for (; left > 0 && output->is_attached; left -= (size_t)event->length) {
        size_t done = record->length - left;
        event->offset = record->offset + done;
        event->length = MIN(left, output_longest_payload(output));
        event->bytes = is_staged ? sink->payload : record->bytes + done;
        if (is_staged)
            pipe_take(lane->staging.read_fd, sink->payload, (size_t)event->length);
        show(sink, record->flow, event);
    }
    if (is_staged && left > 0)
        pipe_discard(lane->staging.read_fd, output->drain_fd, left);
    counter_add(&output->dropped_bytes, left);
    counter_add(&lane->unstaged, is_staged);
}

static void show_record(struct mirror_sink *sink, struct lane *lane, const struct record *record)
{
    struct capture_event event = {
        .kind = record->kind == RECORD_FINISH ? CAPTURE_FINISH : CAPTURE_DATA,
        .sender = record->sender,
        .time = record->time,
        .offset = record->offset,
    };
    if (record->length > 0)
        show_data(sink, lane, record, &event);
    else
        show(sink, record->flow, &event);
}

// Makes up for whatever found the ring full: a gap at the end, and the finishes.
static void show_close(struct mirror_sink *sink, struct mirror_flow *flow)
{
    struct capture_event event = {.time = flow->closed_at};
    for (event.sender = SIDE_CLIENT; event.sender <= SIDE_SERVER; event.sender++) {
        event.kind = flow->is_finished[event.sender] ? CAPTURE_FINISH : CAPTURE_DATA;
        event.offset = flow->selected[event.sender];
        event.relayed[event.sender] = flow->relayed[event.sender];
        show(sink, flow, &event);
    }
    if (!flow->reason)
        return;
    event.kind = CAPTURE_CLOSE;
    event.sender = SIDE_CLIENT;
    event.reason = flow->reason;
    event.reset = flow->reset;
    show(sink, flow, &event);
}

// The closed flow whose turn it is, or NULL.
static struct mirror_flow *due_close(struct lane *lane)
{
    if (!lane->closing && lane->closed) {
        struct mirror_flow *newer = atomic_exchange(&lane->closed, NULL);
        while (newer) {
            struct mirror_flow *flow = newer;
            newer = flow->next;
            flow->next = lane->closing;
            lane->closing = flow;
        }
    }
    return lane->closing && lane->closing->closed_after <= lane->ring.popped ? lane->closing : NULL;
}

// What a lane holds next: a close, or else a record, or nothing.
struct turn {
    struct lane *lane;
    struct mirror_flow *closed;
    const struct record *record;
    nanoseconds time;
};

static struct turn next_turn(struct lane *lane)
{
    // In this order, no close can be missed that came before the record.
    struct turn turn = {.lane = lane, .record = ring_peek(&lane->ring)};
    turn.closed = due_close(lane);
    turn.time = turn.closed ? turn.closed->closed_at : turn.record ? turn.record->time : INT64_MAX;
    return turn;
}

// Also tells until when that lane stays the oldest.
static struct turn oldest_turn(struct mirror_sink *sink, nanoseconds *until)
{
    struct turn oldest = {.time = INT64_MAX};
    *until = INT64_MAX - 1;
    for (unsigned i = 0; i < sink->lane_count; i++) {
        struct turn turn = next_turn(&sink->lanes[i]);
        *until = MIN(*until, MAX(turn.time, oldest.time));
        if (turn.time < oldest.time)
            oldest = turn;
    }
    return oldest;
}

static void take_turn(struct mirror_sink *sink, const struct turn *turn)
{
    if (turn->closed) {
        turn->lane->closing = turn->closed->next;
        show_close(sink, turn->closed);
        sink->budget.used -= turn->closed->size;
        free(turn->closed);
    } else {
        show_record(sink, turn->lane, turn->record);
        ring_pop(&turn->lane->ring, turn->record);
    }
}

// Returns the number of events. Ends early when the capture breaks, to look for a new reader.
static unsigned run_round(struct mirror_sink *sink)
{
    bool was_attached = sink->output.is_attached;
    struct turn turn = {0};
    nanoseconds until = 0;
    unsigned count = 0;
    for (; count < ROUND_LENGTH && sink->output.is_attached == was_attached; count++) {
        if (turn.lane)
            turn = next_turn(turn.lane);
        if (!turn.lane || turn.time > until)
            turn = oldest_turn(sink, &until);
        if (!turn.lane)
            break;
        take_turn(sink, &turn);
    }
    output_flush(&sink->output);
    return count;
}

static const char *loss_text(const struct mirror_sink *sink)
{
    if (sink->loss_error || sink->loss_cause == DROP_BACKLOG)
        return output_trouble(sink->loss_error);
    return sink->loss_cause == DROP_UNSEEN
               ? "they passed unseen, in an upgrade's finisher or in a sendfile call that had begun"
               : "its pipe could not grow to pipe-size; raise fs.pipe-user-pages-soft, or lower "
                 "pipe-size";
}

// A line may be held back for seconds, so the cause is noted when the loss is first seen.
static void report_loss(struct output *output)
{
    struct mirror_sink *sink = CONTAINER_OF(output, struct mirror_sink, output);
    uint64_t lost = mirror_sink_totals(sink).dropped_bytes;
    if (lost != sink->seen_loss) {
        sink->loss_cause = atomic_exchange(&sink->drop_cause, DROP_BACKLOG);
        sink->loss_error = output->error;
    }
    sink->seen_loss = lost;
    if (lost == sink->reported_loss || clock_now() < sink->loss_limit.quiet_until)
        return;
    sink->reported_loss = lost;
    log_limited(&sink->loss_limit, LOG_LEVEL_WARN,
                "mirror %s: dropped %" PRIu64 " bytes so far: %s", output->destination.path, lost,
                loss_text(sink));
}

static void report_total(const struct mirror_sink *sink)
{
    const char *path = sink->output.destination.path;
    struct mirror_totals totals = mirror_sink_totals(sink);
    if (totals.dropped_bytes > 0)
        log_warn("mirror %s: dropped %" PRIu64 " bytes in all, and wrote %" PRIu64, path,
                 totals.dropped_bytes, totals.bytes);
    if (totals.dropped_flows > 0)
        log_warn("mirror %s: dropped %" PRIu64 " whole connections while its buffer was full", path,
                 totals.dropped_flows);
}

static void follow_conf(struct mirror_sink *sink)
{
    if (!atomic_exchange(&sink->is_conf_new, false))
        return;
    pthread_mutex_lock(&sink->lock);
    struct sink_conf conf = sink->conf;
    pthread_mutex_unlock(&sink->lock);
    output_configure(&sink->output, &conf);
}

// Empty pipes count against the user's quota too.
static void shrink_idle_pipes(struct mirror_sink *sink, bool is_idle)
{
    nanoseconds now = clock_now();
    if (!is_idle && now < sink->next_shrink)
        return;
    sink->next_shrink = now + SHRINK_PERIOD;
    bool has_staged = false;
    for (unsigned i = 0; i < sink->lane_count; i++) {
        struct lane *lane = &sink->lanes[i];
        uint64_t unstaged = counter_read(&lane->unstaged);
        if (is_idle || unstaged == lane->unstaged_seen)
            pipe_ends_shrink(&lane->staging);
        else
            has_staged = true;
        lane->unstaged_seen = unstaged;
    }
    if (!has_staged)
        pipe_ends_shrink(&sink->output.transit);
}

static void rest(struct mirror_sink *sink, bool is_idle)
{
    struct output *output = &sink->output;
    bool has_unreported_loss = mirror_sink_totals(sink).dropped_bytes != sink->reported_loss;
    nanoseconds longest = !is_idle               ? NAP
                          : !output->is_attached ? READER_SEARCH_PERIOD
                          : has_unreported_loss  ? SECOND
                                                 : DAY;
    for (unsigned i = 0; is_idle && i < sink->lane_count; i++)
        sink->lanes[i].overflowed_at = 0;
    shrink_idle_pipes(sink, is_idle);
    // A worker queues and then reads the state; here it is the other way round. So one of the two
    // sees the other. A wait for the destination may have used up the main thread's wake-up.
    sink->state = is_idle ? WRITER_ASLEEP : WRITER_NAPPING;
    nanoseconds until;
    bool has_orders =
        sink->is_conf_new || output->is_finishing || (output->is_attached && output->should_reopen);
    if (!has_orders && (!is_idle || !oldest_turn(sink, &until).lane))
        output_rest(output, longest);
    sink->state = WRITER_BUSY;
}

static void write_until_finished(struct mirror_sink *sink)
{
    struct output *output = &sink->output;
    for (unsigned naps = NAPS_BEFORE_SLEEP;;) {
        bool is_finishing = output->is_finishing;
        report_loss(output);
        follow_conf(sink);
        if (output->destination.format)
            output_prepare(output);
        bool was_attached = output->is_attached;
        unsigned count = run_round(sink);
        if (count == 0 && is_finishing)
            return;
        naps = count > 0 ? 0 : MIN(naps + 1, NAPS_BEFORE_SLEEP);
        if (count < ROUND_LENGTH && output->is_attached == was_attached)
            rest(sink, naps == NAPS_BEFORE_SLEEP);
    }
}

void *writer_run(void *argument)
{
    struct mirror_sink *sink = argument;
    sink->output.on_stall = report_loss;
    while (!sink->is_conf_new && !sink->output.is_finishing)
        output_rest(&sink->output, DAY);
    do {
        sink->output.is_abandoned = false;
        write_until_finished(sink);
        enum writer_pause asked = PAUSE_ASKED;
        if (atomic_compare_exchange_strong(&sink->pause, &asked, PAUSE_TAKEN))
            return NULL;
    } while (!sink->output.is_finishing); // a pause was called off
    output_drop_unwritten(&sink->output);
    report_total(sink);
    sink->is_finished = true;
    return NULL;
}
