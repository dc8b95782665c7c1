// A sink's writer thread. In each round it takes records and closes from all the workers' queues,
// oldest first. It formats each one (pcapng, text, hex or raw) and passes it to output.c.
//
// While traffic flows, the writer polls the queues, so that a small message costs its worker no
// wake-up call. After some empty polls it sleeps until a worker wakes it.
#include <errno.h>
#include <inttypes.h>

#include "mirror/sink.h"
#include "spliced/wire/capture/pcapng.h"

// The max number of events between two checks of the destination and the conf.
#define ROUND_LENGTH 1024
// More than pcapng adds to the payload of one event.
#define MAX_FRAMING KIB

#define POLL_PERIOD (5 * MILLISECOND)
#define POLLS_BEFORE_SLEEP 20
#define READER_SEARCH_PERIOD (50 * MILLISECOND)
#define SHRINK_PERIOD SECOND

// Formats one event. Introduces the flow first, if the current capture does not have it yet.
static void format_event(struct mirror_sink *sink, struct mirror_flow *flow,
                         const struct capture_event *event)
{
    struct output *output = &sink->output;
    const struct capture_format *format = output->destination.format;
    size_t payload = capture_has_payload(event) ? (size_t)event->length : 0;
    while (output->is_attached) {
        struct capture_flow before = flow->shown;
        if (flow->epoch != output->epoch)
            capture_join(format, &output->pending, &flow->shown, event->time,
                         sink->seed + output->epoch);
        flow->epoch = output->epoch;
        capture_add(format, &output->pending, &flow->shown, event);
        if (output_end_entry(output, payload) == 0)
            return;
        flow->shown = before;
    }
    counter_add(&output->dropped_bytes, payload);
}

struct staged_payload {
    struct payload_source source;
    int pipe_fd;
    bool is_taken;
};

static void take_staged(struct payload_source *source, void *to, size_t length)
{
    struct staged_payload *staged = CONTAINER_OF(source, struct staged_payload, source);
    pipe_take(staged->pipe_fd, to, length);
    staged->is_taken = true;
}

// A pipe can be read only once, so the event must be sure not to rotate the file. That is known if
// it brings no introduction and no gap with it.
static bool may_load_in_place(const struct output *output, const struct mirror_flow *flow,
                              const struct capture_event *event)
{
    return output->destination.format == &capture_pcapng && flow->epoch == output->epoch &&
           flow->shown.offsets[event->sender] == event->offset &&
           output_has_room(output, (size_t)event->length + MAX_FRAMING);
}

static void format_staged(struct mirror_sink *sink, struct mirror_flow *flow, int pipe_fd,
                          struct capture_event event)
{
    struct staged_payload staged = {{take_staged}, pipe_fd, false};
    event.bytes = sink->payload;
    if (may_load_in_place(&sink->output, flow, &event))
        event.source = &staged.source;
    else
        take_staged(&staged.source, sink->payload, (size_t)event.length);
    format_event(sink, flow, &event);
    if (!staged.is_taken)
        pipe_discard(pipe_fd, sink->output.null_fd, (size_t)event.length);
}

static void format_data(struct mirror_sink *sink, struct worker_queue *queue,
                        const struct record *record, struct capture_event *event)
{
    struct output *output = &sink->output;
    bool is_staged = record->kind == RECORD_STAGED;
    size_t left = record->length;
    if (is_staged && output->destination.format == &capture_raw) {
        left = output_splice(output, queue->staging.read_fd, left);
        record->flow->shown.offsets[record->sender] = record->offset + record->length - left;
    }
    for (; left > 0 && output->is_attached; left -= (size_t)event->length) {
        size_t done = record->length - left;
        event->offset = record->offset + done;
        event->length = MIN(left, output_max_payload(output));
        if (is_staged) {
            format_staged(sink, record->flow, queue->staging.read_fd, *event);
        } else {
            event->bytes = record->bytes + done;
            format_event(sink, record->flow, event);
        }
    }
    if (is_staged && left > 0)
        pipe_discard(queue->staging.read_fd, output->null_fd, left);
    counter_add(&output->dropped_bytes, left);
    counter_add(&queue->unstaged, is_staged);
}

static void format_record(struct mirror_sink *sink, struct worker_queue *queue,
                          const struct record *record)
{
    struct capture_event event = {
        .kind = record->kind == RECORD_FINISH ? CAPTURE_FINISH : CAPTURE_DATA,
        .sender = record->sender,
        .time = record->time,
        .offset = record->offset,
    };
    if (record->kind == RECORD_DATAGRAM) {
        const struct queued_datagram *datagram = (const void *)record->bytes;
        event.kind = CAPTURE_DATAGRAM;
        event.number = datagram->number;
        event.bytes = datagram->bytes;
        event.length = record->length - sizeof(*datagram);
    }
    if (event.kind == CAPTURE_DATA && record->length > 0)
        format_data(sink, queue, record, &event);
    else
        format_event(sink, record->flow, &event);
}

// Also adds what a full ring may have lost: a gap at the end of each stream, and its FIN.
static void format_close(struct mirror_sink *sink, struct mirror_flow *flow)
{
    struct capture_event event = {.time = flow->closed_at};
    for (event.sender = SIDE_CLIENT; event.sender <= SIDE_SERVER; event.sender++) {
        event.kind = flow->is_finished[event.sender] ? CAPTURE_FINISH : CAPTURE_DATA;
        event.offset = flow->selected[event.sender];
        event.number = flow->selected_datagrams[event.sender];
        event.relayed[event.sender] = flow->relayed[event.sender];
        format_event(sink, flow, &event);
    }
    if (!flow->reason || flow->shown.kind == CAPTURE_ONE_WAY)
        return;
    event.kind = CAPTURE_CLOSE;
    event.sender = SIDE_CLIENT;
    event.reason = flow->reason;
    event.reset = flow->reset;
    format_event(sink, flow, &event);
}

// Returns the oldest closed flow if all the records before its close are consumed, or else NULL.
static struct mirror_flow *next_close(struct worker_queue *queue)
{
    if (!queue->closing && queue->closed) {
        struct mirror_flow *newer = atomic_exchange(&queue->closed, NULL);
        while (newer) {
            struct mirror_flow *flow = newer;
            newer = flow->next;
            flow->next = queue->closing;
            queue->closing = flow;
        }
    }
    return queue->closing && queue->closing->closed_after <= queue->ring.popped ? queue->closing
                                                                                : NULL;
}

// The next item of a queue: a close if there is one, or else a record, or nothing.
struct queue_head {
    struct worker_queue *queue;
    struct mirror_flow *closed;
    const struct record *record;
    nanoseconds time;
};

static struct queue_head head_of(struct worker_queue *queue)
{
    // The record is read first, so that a close that came before it cannot be missed.
    struct queue_head head = {.queue = queue, .record = ring_peek(&queue->ring)};
    head.closed = next_close(queue);
    head.time = head.closed ? head.closed->closed_at : head.record ? head.record->time : INT64_MAX;
    return head;
}

// Sets `until` to the time of the next oldest head. Up to then, the same queue stays the oldest.
static struct queue_head oldest_head(struct mirror_sink *sink, nanoseconds *until)
{
    struct queue_head oldest = {.time = INT64_MAX};
    *until = INT64_MAX - 1;
    for (unsigned i = 0; i < sink->queue_count; i++) {
        struct queue_head head = head_of(&sink->queues[i]);
        *until = MIN(*until, MAX(head.time, oldest.time));
        if (head.time < oldest.time)
            oldest = head;
    }
    return oldest;
}

static void consume(struct mirror_sink *sink, const struct queue_head *head)
{
    if (head->closed) {
        head->queue->closing = head->closed->next;
        format_close(sink, head->closed);
        sink->budget.used -= head->closed->size;
        free(head->closed);
    } else {
        format_record(sink, head->queue, head->record);
        ring_pop(&head->queue->ring, head->record);
    }
}

// Returns the number of events. Ends early when the capture breaks, to look for a new reader.
static unsigned run_round(struct mirror_sink *sink)
{
    bool was_attached = sink->output.is_attached;
    struct queue_head head = {0};
    nanoseconds until = 0;
    unsigned count = 0;
    for (; count < ROUND_LENGTH && sink->output.is_attached == was_attached; count++) {
        if (head.queue)
            head = head_of(head.queue);
        if (!head.queue || head.time > until)
            head = oldest_head(sink, &until);
        if (!head.queue)
            break;
        consume(sink, &head);
    }
    output_flush(&sink->output);
    return count;
}

static const char *loss_text(const struct mirror_sink *sink)
{
    if (sink->loss_error || sink->loss_cause == DROP_BACKLOG)
        return output_error_text(sink->loss_error);
    return sink->loss_cause == DROP_UNSEEN
               ? "they were relayed by an upgrade's finisher, or by a sendfile call that had begun"
               : "its pipe could not grow to pipe-size; raise fs.pipe-user-pages-soft, or lower "
                 "pipe-size";
}

// The log's rate limit may delay the warning, so the cause is noted when the loss is first seen.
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
    for (unsigned i = 0; i < sink->queue_count; i++) {
        struct worker_queue *queue = &sink->queues[i];
        uint64_t unstaged = counter_read(&queue->unstaged);
        if (is_idle || unstaged == queue->unstaged_seen)
            pipe_ends_shrink(&queue->staging);
        else
            has_staged = true;
        queue->unstaged_seen = unstaged;
    }
    if (!has_staged)
        pipe_ends_shrink(&sink->output.transit);
}

static void wait_for_work(struct mirror_sink *sink, bool is_idle)
{
    struct output *output = &sink->output;
    bool has_unreported_loss = mirror_sink_totals(sink).dropped_bytes != sink->reported_loss;
    nanoseconds longest = !is_idle               ? POLL_PERIOD
                          : !output->is_attached ? READER_SEARCH_PERIOD
                          : has_unreported_loss  ? SECOND
                                                 : DAY;
    for (unsigned i = 0; is_idle && i < sink->queue_count; i++)
        sink->queues[i].overflowed_at = 0;
    shrink_idle_pipes(sink, is_idle);
    // A worker queues a record and then reads the state. The writer sets the state and then reads
    // the queues. So at least one of them sees the other's write. Requests from the main thread are
    // checked too, because a wait for the destination may have consumed their wake-up.
    sink->state = is_idle ? WRITER_ASLEEP : WRITER_POLLING;
    nanoseconds until;
    bool has_requests =
        sink->is_conf_new || output->is_finishing || (output->is_attached && output->should_reopen);
    if (!has_requests && (!is_idle || !oldest_head(sink, &until).queue))
        output_sleep(output, longest);
    sink->state = WRITER_BUSY;
}

static void write_until_finished(struct mirror_sink *sink)
{
    struct output *output = &sink->output;
    for (unsigned empty_polls = POLLS_BEFORE_SLEEP;;) {
        bool is_finishing = output->is_finishing;
        report_loss(output);
        follow_conf(sink);
        if (output->destination.format)
            output_prepare(output);
        bool was_attached = output->is_attached;
        unsigned count = run_round(sink);
        if (count == 0 && is_finishing)
            return;
        empty_polls = count > 0 ? 0 : MIN(empty_polls + 1, POLLS_BEFORE_SLEEP);
        if (count < ROUND_LENGTH && output->is_attached == was_attached)
            wait_for_work(sink, empty_polls == POLLS_BEFORE_SLEEP);
    }
}

void *writer_run(void *argument)
{
    struct mirror_sink *sink = argument;
    sink->output.on_stall = report_loss;
    while (!sink->is_conf_new && !sink->output.is_finishing)
        output_sleep(&sink->output, DAY);
    do {
        sink->output.is_abandoned = false;
        write_until_finished(sink);
        destination_release_space(&sink->output.destination);
        enum writer_pause asked = PAUSE_ASKED;
        if (atomic_compare_exchange_strong(&sink->pause, &asked, PAUSE_TAKEN))
            return NULL;
    } while (!sink->output.is_finishing); // a pause was cancelled
    output_drop_unwritten(&sink->output);
    report_total(sink);
    sink->is_finished = true;
    return NULL;
}
