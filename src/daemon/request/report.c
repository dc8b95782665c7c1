#include "daemon/request/report.h"

#include <errno.h>
#include <string.h>

#include "daemon/request/server.h"
#include "spliced/base/timer.h"

// No new report is written while the reports that are being sent take this much memory.
#define MAX_BYTES (64 * MIB)
#define SHORT_PAUSE (5 * MILLISECOND)
#define MAX_PAUSE (500 * MILLISECOND)
#define MEMORY_RETRY (100 * MILLISECOND)
// The first sends only fill the socket buffers. A send that succeeds this much later shows that the
// client reads.
#define FILL_TIME (100 * MILLISECOND)
#define STALL_TIME (2 * SECOND)
// While memory is short, slow readers keep others from getting a newer report. They are closed once
// their report is this old.
#define MAX_HOLD MINUTE

static bool is_reader(const struct request *request)
{
    return request->phase == REQUEST_QUEUED || request->phase == REQUEST_REPLYING;
}

static bool has_read(const struct request *request)
{
    return request->last_sent_at - request->first_sent_at > FILL_TIME;
}

static bool is_stalled(const struct request *request)
{
    return request->phase == REQUEST_REPLYING && clock_now() - request->last_sent_at > STALL_TIME;
}

static unsigned count_readers(const struct request_server *server)
{
    unsigned count = 0;
    list_for_each (const struct request, request, &server->requests, node)
        count += is_reader(request);
    return count;
}

static bool is_full(const struct request_server *server)
{
    return count_readers(server) >= request_server_max_readers(server);
}

bool report_queue_has_room(const struct request_server *server)
{
    if (server->reports.unfinished && count_readers(server) > request_server_max_readers(server))
        return false;
    list_for_each (const struct request, request, &server->requests, node)
        if (is_reader(request) && clock_now() - request->connected_at < REQUEST_GRACE)
            return !is_full(server);
    return true;
}

// Drops a client that has never read, or else one that has stalled. Returns -EBUSY if all are
// reading.
static int drop_reader(struct request_server *server)
{
    struct request *unread = NULL;
    struct request *stalled = NULL;
    list_for_each (struct request, request, &server->requests, node) {
        if (!unread && is_reader(request) && !has_read(request))
            unread = request;
        if (!stalled && is_stalled(request))
            stalled = request;
    }
    struct request *dropped = unread ? unread : stalled;
    if (!dropped)
        return -EBUSY;
    if (dropped->phase == REQUEST_QUEUED)
        server->protocol->refuse_report(dropped);
    else
        request_close(dropped);
    return 0;
}

static void free_report(struct report *report)
{
    text_free(&report->input);
    text_free(&report->text);
    free(report);
}

static void release(struct report_queue *queue, struct report *report)
{
    if (--report->readers > 0)
        return;
    queue->bytes -= report->text.length;
    if (queue->latest == report)
        queue->latest = NULL;
    free_report(report);
}

void report_release(struct request *request)
{
    if (request->report)
        release(&request->server->reports, request->report);
    request->report = NULL;
}

// Sends the report to the requests that had asked for it by that time, and releases the caller's
// reference.
static void deliver(struct request_server *server, struct report *report, nanoseconds asked_by)
{
    const struct text *input = &report->input;
    list_for_each (struct request, request, &server->requests, node) {
        if (request->phase != REQUEST_QUEUED || request->queued_at > asked_by ||
            request->input.length != input->length ||
            memcmp(text_string(&request->input), text_string(input), input->length) != 0)
            continue;
        request->report = report;
        request->reply.failed = report->text.failed;
        report->readers++;
        request_reply(request);
    }
    release(&server->reports, report);
}

static void pause_queue(struct request_server *server, nanoseconds pause)
{
    server->reports.pause = pause;
    ev_now_update(server->loop);
    timer_restart(server->loop, &server->reports.next, pause);
}

void report_write(struct request_server *server)
{
    struct report *report = server->reports.unfinished;
    nanoseconds before = clock_read(CLOCK_THREAD_CPUTIME_ID);
    server->protocol->write_report(server, &report->input, &report->text);
    report->cpu_time = clock_read(CLOCK_THREAD_CPUTIME_ID) - before;
}

void report_finish(struct request_server *server)
{
    struct report_queue *queue = &server->reports;
    struct report *report = queue->unfinished;
    nanoseconds pause = MIN(report->cpu_time, MAX_PAUSE);
    queue->unfinished = NULL;
    queue->bytes += report->text.length;
    queue->latest = report;
    deliver(server, report, report->written_at);
    pause_queue(server, pause);
}

static void start_report(struct request_server *server, struct request *request)
{
    struct report *report = calloc(1, sizeof(*report));
    if (report)
        text_add_bytes(&report->input, text_string(&request->input), request->input.length);
    if (!report || report->input.failed) {
        free(report);
        request_close(request);
        pause_queue(server, MEMORY_RETRY);
        return;
    }
    report->readers = 1;
    report->written_at = clock_now();
    server->reports.unfinished = report;
    if (server->protocol->order_report) {
        server->protocol->order_report(server);
        return;
    }
    report_write(server);
    report_finish(server);
}

static void close_slow_readers(struct request_server *server)
{
    list_for_each (struct request, request, &server->requests, node)
        if (server->reports.bytes >= MAX_BYTES && request->report &&
            ((is_stalled(request) && !has_read(request)) ||
             clock_now() - request->report->written_at > MAX_HOLD))
            request_close(request);
}

static struct request *first_queued(const struct request_server *server)
{
    list_for_each (struct request, request, &server->requests, node)
        if (request->phase == REQUEST_QUEUED)
            return request;
    return NULL;
}

static void serve_next(struct request_server *server)
{
    struct request *request = first_queued(server);
    struct report_queue *queue = &server->reports;
    if (!request || queue->unfinished)
        return;
    close_slow_readers(server);
    if (queue->bytes < MAX_BYTES) {
        start_report(server, request);
        return;
    }
    if (queue->latest) {
        // Reuse only the latest report, so that no counter seems to go backwards.
        queue->latest->readers++;
        deliver(server, queue->latest, clock_now());
    }
    pause_queue(server, MEMORY_RETRY);
}

static void on_next(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    serve_next(CONTAINER_OF(timer, struct request_server, reports.next));
}

void report_ask(struct request *request)
{
    struct request_server *server = request->server;
    // Writing a small report now costs less than refusing a client.
    bool is_quick = server->reports.pause < SHORT_PAUSE;
    if (is_full(server) && is_quick)
        serve_next(server);
    bool may_wait = is_quick && server->reports.unfinished;
    if (is_full(server) && !may_wait && drop_reader(server) < 0) {
        server->protocol->refuse_report(request);
        return;
    }
    request_suspend(request, REQUEST_QUEUED);
    request->queued_at = clock_now();
    if (!ev_is_active(&server->reports.next))
        timer_restart(server->loop, &server->reports.next, 0);
}

void report_queue_init(struct report_queue *queue)
{
    *queue = (struct report_queue){0};
    ev_init(&queue->next, on_next);
}

void report_queue_trim(struct request_server *server)
{
    while (count_readers(server) > request_server_max_readers(server) && drop_reader(server) == 0)
        continue;
}

void report_queue_free(struct request_server *server)
{
    struct report_queue *queue = &server->reports;
    ev_timer_stop(server->loop, &queue->next);
    if (queue->unfinished)
        free_report(queue->unfinished);
}
