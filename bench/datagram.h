// Numbered datagrams between clients and a server in one process. Each one that arrives is checked
// for its length, its bytes and its order, and its delay is recorded. A missing one counts as lost.
//
// The load polls and never sleeps, so that the proxy does not pay for waking it. A proxy that sends
// to another host does not pay for that either.
#pragma once

#include "round.h"

#define MAX_DATAGRAM 65507

// The start of every datagram.
struct datagram_header {
    uint64_t client, number;
    nanoseconds sent_at;
};

// One direction of one client.
struct flow {
    uint64_t sent;     // which is the next number to send
    uint64_t expected; // the lowest number that may still arrive
};

struct udp_client {
    int fd;
    struct flow flows[2]; // by the side that sends
};

struct udp_load {
    const struct plan *plan;
    struct udp_client *clients;
    nanoseconds last_progress;
    struct round round;
};

void udp_load_open(struct udp_load *load, const struct plan *plan);
void udp_load_close(struct udp_load *load);
void udp_client_change_port(const struct udp_load *load, const struct udp_client *client);

// Sends a client's next `count` datagrams. With offload they take one call, and else one each.
void datagrams_send(struct udp_load *load, size_t client, size_t count);

// Reads what has reached the server, without waiting, and answers it if the plan has a response.
void datagrams_serve(struct udp_load *load);

// Reads one of a client's answers, without waiting.
void datagrams_read_answer(struct udp_load *load, size_t client);

// Whether any datagram of this round may still arrive. If none at all does, the program ends.
bool datagrams_are_due(const struct udp_load *load);
