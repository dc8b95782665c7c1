// One period of traffic: its clock, its schedule and its latencies. With an interval, the
// connections' sends are spread evenly over the interval, so that they do not come in bursts.
#pragma once

#include <sys/epoll.h>

#include "histogram.h"
#include "load.h"

struct round {
    const struct plan *plan;
    nanoseconds start, end;
    uint64_t next_send, send_count;
    uint64_t datagrams_sent;
    struct histogram latencies;
};

// Calls `traffic` once to warm up and once to measure, and uses stdin and stdout as load.h
// describes. Each recorded latency counts as `size` bytes.
void round_measure(struct round *round, const struct plan *plan, uint64_t size,
                   void (*traffic)(void *context), void *context);

nanoseconds round_time_of(const struct round *round, uint64_t send_index);
bool round_has_sends(const struct round *round);

// If a scheduled send is due, takes it from the schedule, sets `connection` and returns true.
bool round_take_due_send(struct round *round, size_t *connection);

// Waits for up to MAX_EVENTS events, or until the next send is due. A stall ends the program.
int round_wait(const struct round *round, int poller, struct epoll_event *events);
