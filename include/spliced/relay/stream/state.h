// The data of a relay, and what can be asked or recorded without a system call. relay.c explains
// how a relay works.
#pragma once

#include <ev.h>

#include "spliced/base/counter.h"
#include "spliced/base/mailbox.h"
#include "spliced/base/server_counts.h"
#include "spliced/base/timeout.h"
#include "spliced/conf/conf.h"
#include "spliced/relay/close_reason.h"
#include "spliced/relay/observer.h"
#include "spliced/relay/stream/pool.h"
#include "spliced/relay/stream/ready_queue.h"
#include "spliced/relay/stream/send_batch.h"

// How bytes reach the receiving socket.
#define BYTE_PATHS(X)                                                                              \
    X(SPLICE, "splice") X(COPY, "copy") X(SENDFILE, "sendfile") X(KERNEL, "kernel")

// The system calls that are counted.
#define RELAY_CALLS(X) X(SPLICE, "splice") X(RECV, "recv") X(SEND, "send") X(SENDFILE, "sendfile")

enum byte_path {
#define X(name, word) PATH_##name,
    BYTE_PATHS(X)
#undef X
    PATH_COUNT,
};

enum relay_call {
#define X(name, word) CALL_##name,
    RELAY_CALLS(X)
#undef X
    CALL_COUNT,
};

const char *byte_path_word(enum byte_path path);
const char *relay_call_word(enum relay_call call);

// Bytes that the receiving socket has taken, by sender and path.
struct relay_counts {
    struct counter bytes[2][PATH_COUNT];
};

struct relay;

struct relay_callbacks {
    // After each event that leaves the relay half-closed or aborting.
    void (*on_ending)(struct relay *relay);
    // The owner must call relay_close, and may free the relay.
    void (*on_end)(struct relay *relay, enum close_reason reason);
};

// What the relays of one worker share.
struct relay_context {
    struct pause_log pauses; // the user data of the worker's loop
    struct ev_loop *loop;
    struct mailbox *mailbox;
    struct pool pool;
    struct ready_queue ready_queue;
    struct list orphaned_files;
    uint8_t *buffer;                   // for copies; holds nothing between turns
    struct sockmap *sockmap;           // NULL where `relay kernel` is not available
    struct counter sockmap_refusals;   // connections that found the map full
    nanoseconds now;                   // when the current callback began
    nanoseconds last_small_message_at; // on any connection that was not streaming
    bool has_server_ended_first;       // in the last relay that was half-closed
    struct counter calls[CALL_COUNT];
    const struct relay_callbacks *callbacks;
    // relay_settle, for the end of a file's turn, which is not one of the relay's own events.
    void (*settle)(struct relay_context *context, struct relay *relay);
    struct send_batch batch;
};

// The stream that one side sends.
struct direction {
    uint64_t offset; // bytes read
    nanoseconds moved_at;
    struct pending_buffer *buffer; // holds the pending bytes; NULL when there are none
    uint32_t pending;              // bytes read and not yet written
    uint8_t small_reads;           // in a row, while streaming
    uint8_t last_path;             // an enum byte_path
    bool is_answer_due;            // only for the client: it has sent since the server last did
    bool is_streaming : 1;         // `auto` splices it
    bool is_corked : 1;            // the last write told TCP that more would follow
    bool limits_unsent : 1;        // the receiver's socket has a low TCP_NOTSENT_LOWAT
    bool is_at_end : 1;            // nothing more will be read
};

// See timing.c.
struct response_times {
    nanoseconds total;
    uint32_t count, max_microseconds;
};

struct relay {
    ev_io sockets[2];               // by side
    struct direction directions[2]; // by sender
    ev_timer timer;
    const struct relay_conf *conf;
    struct relay_counts *counts;
    struct server_counts *server_counts; // set before the start, unless from a file
    struct relay_observer *observers;
    struct relay_extra *extra; // NULL in a plain relay; see extra.h
    struct response_times response_times;
    // How long an answer had been due when the client ended; see timing_hooks.h.
    uint16_t awaited;
    uint8_t transports[2]; // by side: an enum transport
    bool has_failed[2];
    bool has_shut_server_first; // so our port may be left in TIME_WAIT
    uint8_t abort_reason;       // the first failure, or CLOSE_DONE
};

// Marks a side as failed. The first reason becomes the relay's close reason.
void relay_abort(struct relay *relay, enum side side, enum close_reason reason);

// Like relay_abort, with the reason that fits a negative errno from that side's socket.
void relay_fail(struct relay *relay, enum side side, int error);

static inline int relay_fd(const struct relay *relay, enum side side)
{
    return relay->sockets[side].fd;
}

static inline bool relay_is_tcp(const struct relay *relay, enum side side)
{
    return relay_fd(relay, side) >= 0 && relay->transports[side] == TRANSPORT_TCP;
}

static inline bool relay_is_aborting(const struct relay *relay)
{
    return relay->abort_reason != CLOSE_DONE;
}

// Whether all that `sender` sent has been passed on, and no more will come.
static inline bool relay_is_finished(const struct relay *relay, enum side sender)
{
    return relay->directions[sender].is_at_end && relay->directions[sender].pending == 0;
}

static inline bool relay_is_half_closed(const struct relay *relay)
{
    return relay_is_finished(relay, SIDE_CLIENT) || relay_is_finished(relay, SIDE_SERVER);
}

static inline void relay_count_delivery(struct relay *relay, enum side sender, enum byte_path path,
                                        uint64_t length)
{
    counter_add(&relay->counts->bytes[sender][path], length);
    if (relay->server_counts)
        counter_add(&relay->server_counts->bytes[sender], length);
    relay->directions[sender].last_path = (uint8_t)path;
}
