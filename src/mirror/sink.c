// Opens, reconfigures, pauses and closes a sink, on the main thread.
#include "mirror/sink.h"

#include <errno.h>
#include <string.h>

#include "spliced/base/map.h"
#include "spliced/base/thread.h"
#include "spliced/mirror/saved.h"

// How long to wait for a writer after its deadline, when it only has to count what is left.
#define FLUSH_TIMEOUT SECOND

// The destination, its inotify, the eventfd, the transit pipe (2), /dev/null and a temporary one.
#define OWN_DESCRIPTORS 7

static void sink_free(struct mirror_sink *sink)
{
    for (unsigned i = 0; i < sink->queue_count; i++) {
        ring_free(&sink->queues[i].ring);
        pipe_ends_close(&sink->queues[i].staging);
    }
    output_close(&sink->output);
    pthread_mutex_destroy(&sink->lock);
    free(sink->queues);
    free(sink);
}

static int start(struct mirror_sink *sink, unsigned workers)
{
    sink->queues = allocate_aligned(workers * sizeof(*sink->queues));
    if (!sink->queues)
        return -ENOMEM;
    for (; sink->queue_count < workers; sink->queue_count++) {
        struct worker_queue *queue = &sink->queues[sink->queue_count];
        queue->ring.budget = &sink->budget;
        int error = pipe_ends_open(&queue->staging);
        if (error < 0)
            return error;
        pipe_ends_shrink(&queue->staging);
    }
    pipe_ends_shrink(&sink->output.transit);
    return thread_start(&sink->thread, "mirror", writer_run, sink);
}

static int open_sink(const struct sink_conf *conf, int stream_fd, const struct saved_sink *saved,
                     unsigned workers, struct mirror_sink **sink, struct failure *failure)
{
    struct mirror_sink *made = allocate_aligned(sizeof(*made));
    if (!made)
        return failure_out_of_memory(failure);
    nanoseconds now = clock_wall();
    made->budget.limit = conf->buffer;
    made->seed = saved ? saved->seed : hash_bytes(&now, sizeof(now), (uint64_t)getpid());
    made->seen_loss = made->reported_loss = saved ? saved->totals.dropped_bytes : 0;
    pthread_mutex_init(&made->lock, NULL);
    int error = output_open(&made->output, conf, stream_fd, saved, failure);
    if (error == 0) {
        error = start(made, workers);
        if (error < 0)
            failure_set(failure, error, "cannot start the mirror %s: %s", conf->path,
                        error_text(error));
    }
    if (error < 0) {
        sink_free(made);
        return error;
    }
    *sink = made;
    return 0;
}

int mirror_sink_open(const struct sink_conf *conf, unsigned workers, struct mirror_sink **sink,
                     struct failure *failure)
{
    return open_sink(conf, -1, NULL, workers, sink, failure);
}

int mirror_sink_open_stream(const struct sink_conf *conf, int stream_fd, unsigned workers,
                            struct mirror_sink **sink, struct failure *failure)
{
    return open_sink(conf, stream_fd, NULL, workers, sink, failure);
}

int mirror_sink_inherit(const struct saved_sink *saved, unsigned workers, struct mirror_sink **sink,
                        struct failure *failure)
{
    const struct sink_conf conf = saved->conf;
    int error = open_sink(&conf, -1, saved, workers, sink, failure);
    if (error == 0)
        counter_add(&(*sink)->queues[0].dropped_flows, saved->totals.dropped_flows);
    return error;
}

void mirror_sink_commit(struct mirror_sink *sink, const struct sink_conf *conf)
{
    pthread_mutex_lock(&sink->lock);
    sink->conf = *conf;
    sink->conf.path = NULL;
    pthread_mutex_unlock(&sink->lock);
    sink->budget.limit = conf->buffer;
    sink->is_conf_new = true;
    output_wake(&sink->output);
}

void mirror_sink_reopen(struct mirror_sink *sink)
{
    sink->output.should_reopen = true;
    output_wake(&sink->output);
}

struct mirror_totals mirror_sink_totals(const struct mirror_sink *sink)
{
    struct mirror_totals totals = {.bytes = counter_read(&sink->output.bytes),
                                   .dropped_bytes = counter_read(&sink->output.dropped_bytes)};
    for (unsigned i = 0; i < sink->queue_count; i++) {
        totals.dropped_bytes += counter_read(&sink->queues[i].dropped_bytes);
        totals.dropped_flows += counter_read(&sink->queues[i].dropped_flows);
    }
    return totals;
}

unsigned mirror_sink_descriptors(unsigned workers)
{
    return OWN_DESCRIPTORS + 2 * workers;
}

void mirror_sink_finish(struct mirror_sink *sink)
{
    sink->output.is_finishing = true;
    output_wake(&sink->output);
}

void mirror_sink_finish_by(struct mirror_sink *sink, nanoseconds deadline)
{
    sink->output.deadline = deadline;
    mirror_sink_finish(sink);
}

bool mirror_sink_is_finished(const struct mirror_sink *sink)
{
    return sink->is_finished;
}

void mirror_sink_ask_to_pause(struct mirror_sink *sink, nanoseconds deadline)
{
    sink->pause = PAUSE_ASKED;
    mirror_sink_finish_by(sink, deadline);
}

int mirror_sink_join_paused(struct mirror_sink *sink)
{
    sink->is_joined =
        sink->is_joined || thread_join_by(sink->thread, sink->output.deadline + FLUSH_TIMEOUT) == 0;
    return sink->is_joined ? 0 : -ETIMEDOUT;
}

void mirror_sink_resume(struct mirror_sink *sink)
{
    sink->output.deadline = DURATION_OFF;
    sink->output.is_finishing = false;
    bool has_paused = atomic_exchange(&sink->pause, PAUSE_NONE) == PAUSE_TAKEN;
    if (has_paused && !sink->is_joined)
        pthread_join(sink->thread, NULL);
    if (!has_paused && !sink->is_joined)
        return;
    sink->is_conf_new = true;
    sink->is_joined = thread_start_retrying(&sink->thread, "mirror", writer_run, sink) < 0;
    if (sink->is_joined)
        log_error("mirror %s: cannot start its thread again", sink->output.destination.path);
}

struct mirror_totals mirror_sink_close(struct mirror_sink *sink, nanoseconds deadline)
{
    if (!sink)
        return (struct mirror_totals){0};
    mirror_sink_finish_by(sink, deadline);
    int error = sink->is_joined
                    ? 0
                    : thread_join_by(sink->thread, MAX(deadline, clock_now()) + FLUSH_TIMEOUT);
    struct mirror_totals totals = mirror_sink_totals(sink);
    if (error == 0) {
        sink_free(sink);
        return totals;
    }
    // The writer is blocked by a dead disk or a stopped terminal, so the sink cannot be freed.
    log_warn("mirror %s: a write is stuck, so the end of the capture is lost",
             sink->output.destination.path);
    pthread_detach(sink->thread);
    return totals;
}
