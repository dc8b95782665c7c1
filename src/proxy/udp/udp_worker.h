// What one worker keeps for UDP.
#pragma once

#include "spliced/base/hash_table.h"
#include "spliced/proxy/udp/udp.h"
#include "spliced/relay/datagram/socket.h"

#define WHEEL_TICK (50 * MILLISECOND)
#define WHEEL_SLOTS 1024

struct udp_worker {
    struct worker *worker;
    struct datagram_context *io;
    struct text header; // for building a PROXY header
    bool is_draining;

    // receiver.c
    struct list holding;
    ev_timer retry_held;
    size_t held_bytes;

    // session_table.c
    struct hash_table sessions;
    size_t session_count;
    struct list wheel[WHEEL_SLOTS];
    size_t scheduled_count;
    nanoseconds wheel_time; // the tick that runs next
    ev_timer tick;

    // session_setup.c, session_limits.c and session_dial.c
    struct list setups; // oldest first
    size_t setup_bytes;
    struct list unanswered_lists;
    size_t first_datagram_bytes;

    // server_socket.c
    struct list spare_sockets[2]; // IPv4, then IPv6; oldest first
    size_t spare_count;

    // one_way.c
    struct hash_table one_way_table;
    struct list one_way_sockets; // oldest first
    size_t one_way_count;
    ev_timer one_way_sweep;
};

// Each part's start and end.
void receivers_init_worker(struct udp_worker *udp);
int session_table_init(struct udp_worker *udp);
void server_sockets_free_spares(struct udp_worker *udp);
int one_way_init(struct udp_worker *udp);
void one_way_close_all(struct udp_worker *udp);
