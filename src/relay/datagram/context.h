// The insides of a datagram_context.
#pragma once

#include "spliced/relay/datagram/socket.h"

#define RECEIVE_BATCH 64
// Answers are read from many sockets before they are sent, so there are more slots than one batch.
#define SLOT_COUNT (2 * RECEIVE_BATCH)
// The largest datagram or GRO run fits. The odd part spreads the slots over the cache's sets.
#define SLOT_SIZE (64 * KIB + 21 * CACHE_LINE)

#define MAX_SINGLE_READS 3

#define QUEUE_LENGTH 1024
#define SEND_BATCH 64
#define HEADER_SPACE (128 * KIB)

#define MAX_LISTED_SOCKETS 64

union ip_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

// Room for the packet's addresses and its segment size, and for what a socket unit may ask for.
struct control_space {
    _Alignas(struct cmsghdr) char bytes[256];
};

struct queued_datagram {
    struct bytes header, payload;
    struct datagram_path path; // `peer` is AF_UNSPEC for the connected peer
    uint16_t next;             // of the same socket; 0 after the last
};

struct socket_list {
    struct datagram_socket *items[MAX_LISTED_SOCKETS];
    size_t count;
};

struct datagram_context {
    struct ev_loop *loop;

    struct mmsghdr messages[SLOT_COUNT];
    struct iovec vectors[SLOT_COUNT];
    union ip_address senders[SLOT_COUNT];
    struct control_space controls[SLOT_COUNT];
    struct datagram_run runs[RECEIVE_BATCH];
    size_t used_slots;
    ev_timer release;
    bool has_read; // since `release` last fired

    ev_check flush;
    struct queued_datagram queue[QUEUE_LENGTH + 1]; // from index 1
    size_t queued;
    struct datagram_socket *sending[QUEUE_LENGTH];
    size_t sending_count;
    size_t header_bytes;

    struct socket_list polled;
    ev_timer poll;
    struct socket_list coalescing;
    ev_io coalesce_timer; // a timerfd, since libev's timers are no finer than a millisecond
    nanoseconds coalesce_until;

    char headers[HEADER_SPACE];
    char slots[SLOT_COUNT][SLOT_SIZE];
};

// From socket.c, after each read. `is_full` says that more may be waiting.
void datagram_socket_note_read(struct datagram_context *context, struct datagram_socket *socket,
                               const struct datagram_batch *batch, bool is_full);

// From receive.c.
void datagram_socket_read_batches(struct datagram_socket *socket);
void datagram_slots_init(struct datagram_context *context);
