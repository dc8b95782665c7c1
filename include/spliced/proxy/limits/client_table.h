// Each client's open connections and rate, for one listener and all workers. An IPv6 client is its
// /64. Memory is bounded: of the clients with nothing open, only the most recent are remembered.
#pragma once

#include <pthread.h>

#include "spliced/base/address.h"
#include "spliced/base/clock.h"
#include "spliced/base/hash_table.h"
#include "spliced/base/list.h"
#include "spliced/relay/close_reason.h"

#define CLIENT_TABLE_MAX_IDLE 65536

struct client_table {
    pthread_mutex_t lock;
    struct hash_table entries;
    size_t count;
    struct list idle; // oldest first
    size_t idle_count;
    nanoseconds forgotten_until; // the latest `rate_used_until` of a forgotten client
};

struct client_limits {
    unsigned connections; // 0: no limit
    unsigned rate;        // connections per second, and the burst size; 0: no limit
    nanoseconds waited;   // how long ago the client connected; the rate is measured at that time
};

void client_table_init(struct client_table *table);
void client_table_free(struct client_table *table);

// Counts a connection and returns CLOSE_NONE, or returns why it is refused.
enum close_reason client_table_enter(struct client_table *table, const struct endpoint *client,
                                     struct client_limits limits, nanoseconds now);
void client_table_leave(struct client_table *table, const struct endpoint *client, nanoseconds now);
