// The data behind the status page, which is served as status.json. For the main thread.
#pragma once

#include "daemon/page/busiest.h"
#include "daemon/page/history.h"

struct daemon;

// Starts zeroed.
struct page {
    ev_timer sample;
    struct history history;
    struct busiest busiest;
    struct text report; // all viewers get it until it expires
    nanoseconds expires_at;
};

// Starts or stops sampling, as the conf in force asks.
void page_follow_conf(struct daemon *daemon);

void page_write_report(struct daemon *daemon, struct text *out);
void page_free(struct daemon *daemon);
