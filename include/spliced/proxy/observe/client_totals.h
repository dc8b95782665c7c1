// Totals by client address, over open and ended connections. Each connection counts once, even if
// it ends while the totals are being collected.
#pragma once

#include "spliced/proxy/observe/filter.h"

struct client_total {
    struct endpoint client; // its port is 0
    uint64_t open, ended;   // connections
    uint64_t bytes[2];      // by sender
    nanoseconds idle;
};

struct client_totals {
    struct client_total *clients; // the caller frees it
    size_t count;
    bool counts_ended; // false if the filter asks for something that only open connections have
};

// For the main thread. The clients that were active in the last minute come first, and then the
// others, each group with the most bytes first. Returns 0 or -ENOMEM.
int client_totals_collect(struct proxy *proxy, const struct filter *filter,
                          struct client_totals *totals);

// A worker's part. Returns NULL if out of memory. Release it with free.
struct worker_clients *worker_clients_new(void);

// Takes no lock, and makes no system call or allocation.
void client_totals_note_close(struct connection *connection);
