// One worker's totals of ended connections, by client and route. The table has a fixed size. When
// it is full, the clients that moved the least give way, so a flood of addresses cannot push out a
// busy one.
#pragma once

#include "spliced/base/address.h"
#include "spliced/base/clock.h"

#define ENDED_CLIENTS_SETS 256
#define ENDED_CLIENTS_WAYS 8

// Names are kept as hashes, so that an entry keeps no listener or server alive. It has no padding.
struct client_route {
    uint8_t ip[16];
    uint16_t family, transport;
    uint32_t listener, upstream;
    uint32_t server[3]; // its name, its address, and that with the real port of a `:*` server
};

struct ended_client {
    struct client_route route;
    uint64_t connections; // 0 in a free entry
    uint64_t bytes[2];    // by sender
    nanoseconds ended_at; // of the latest connection
    uint64_t weight;      // decides who gives way; halves every minute
};

// A zeroed one is empty.
struct ended_clients {
    uint64_t seed; // random, so that peers cannot choose their set
    struct ended_client sets[ENDED_CLIENTS_SETS][ENDED_CLIENTS_WAYS];
};

void ended_clients_add(struct ended_clients *table, const struct client_route *route,
                       const uint64_t bytes[2], nanoseconds now);
