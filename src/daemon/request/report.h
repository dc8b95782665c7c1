// A report is a reply that grows with the conf or the traffic, such as the metrics. Clients that
// wait for the same report share one copy. After writing a report, the queue pauses for as long as
// the writing took, so reports take at most half of the main loop's time.
#pragma once

#include <ev.h>

#include "spliced/base/clock.h"
#include "spliced/base/text.h"

struct request;
struct request_server;

struct report {
    struct text input; // the request that it answers
    struct text text;
    unsigned readers;
    nanoseconds written_at; // when it was ordered
    nanoseconds cpu_time;
};

struct report_queue {
    ev_timer next;
    nanoseconds pause;     // between the last report and the next
    size_t bytes;          // of the reports that are being sent
    struct report *latest; // NULL once it has no readers
    struct report *unfinished;
};

void report_queue_init(struct report_queue *queue);
void report_queue_free(struct request_server *server);

// Writes the unfinished report, on the main thread.
void report_write(struct request_server *server);

// Sends that report to the requests that wait for it.
void report_finish(struct request_server *server);

// Drops the readers over the limit, which were let in while another thread wrote their report.
void report_queue_trim(struct request_server *server);

// False while the queue is full and one of its clients is still within REQUEST_GRACE.
bool report_queue_has_room(const struct request_server *server);

// Queues the request. Requests with the same `input` get the same report.
void report_ask(struct request *request);

// Releases the request's report, if it has one.
void report_release(struct request *request);
