// Moves bytes both ways between two connected sockets, until both streams end or one side fails.
// A relay is plain data between callbacks, and belongs to one worker.
#pragma once

#include <ev.h>

#include "spliced/base/counter.h"
#include "spliced/base/mailbox.h"
#include "spliced/base/timeout.h"
#include "spliced/conf/conf.h"
#include "spliced/relay/close_reason.h"
#include "spliced/relay/observer.h"
#include "spliced/relay/stream/pool.h"
#include "spliced/relay/stream/ready_queue.h"

enum byte_path {
    PATH_SPLICE,
    PATH_COPY,
    PATH_SENDFILE,
    PATH_KERNEL,
    PATH_COUNT,
};

enum relay_call {
    CALL_SPLICE,
    CALL_RECV,
    CALL_SEND,
    CALL_SENDFILE,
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
    uint8_t *buffer;
    struct sockmap *sockmap;           // NULL where `relay kernel` cannot be had
    struct counter sockmap_refusals;   // for lack of room
    nanoseconds now;                   // when the current callback began
    nanoseconds last_small_message_at; // when a connection with no stream last moved a message
    struct counter calls[CALL_COUNT];
    const struct relay_callbacks *callbacks;
};

// The stream that one side sends.
struct direction {
    uint64_t offset; // bytes read
    nanoseconds moved_at;
    struct pending_buffer *buffer; // holds the pending bytes; NULL when there are none
    uint32_t pending;
    uint8_t small_reads; // in a row, while streaming
    uint8_t last_path;
    bool is_streaming : 1;  // `auto` splices it
    bool is_corked : 1;     // the last send promised more
    bool is_paused : 1;     // for `bandwidth`, or until the kernel has caught up
    bool limits_unsent : 1; // in the receiver's socket
    bool is_at_end : 1;
};

struct relay {
    ev_io sockets[2];               // by side
    struct direction directions[2]; // by sender
    ev_timer timer;
    const struct relay_conf *conf;
    struct relay_counts *counts;
    struct counter *server_bytes; // by sender; set before the start, unless from a file
    struct relay_observer *observers;
    uint8_t transports[2]; // by side: an enum transport
    bool has_failed[2];
    bool has_shut_server_first; // so our port may be left in TIME_WAIT
    uint8_t abort_reason;       // the first failure, or CLOSE_DONE
};

int relay_context_init(struct relay_context *context, struct mailbox *mailbox,
                       struct pool_budget *budget, const struct relay_callbacks *callbacks);
void relay_context_free(struct relay_context *context);

// `conf` and `counts` must outlive the relay.
void relay_init(struct relay *relay, const struct relay_conf *conf, struct relay_counts *counts);

// The relay owns `fd`, which socket_prepare_relay has set up if it is TCP.
void relay_attach(struct relay *relay, enum side side, int fd, enum transport transport);

// The relay owns the session, on failure too; NULL counts as a lack of memory. Returns 0 or
// -ENOMEM.
struct tls_session;
int relay_attach_tls(struct relay *relay, enum side side, struct tls_session *session);

// NULL if that side is plain.
struct tls_session *relay_tls(const struct relay *relay, enum side side);

// Puts a file in the server's place: the client gets it, and what the client sends is discarded.
// Returns 0 or -ENOMEM.
int relay_attach_file(struct relay_context *context, struct relay *relay, const char *path);

// Notes an error that was taken from a side's socket elsewhere, as a negative errno.
void relay_fail(struct relay *relay, enum side side, int error);

// Once both sides are attached. `first` is what was read from the client before, and may be empty.
// May end the relay before it returns.
void relay_start(struct relay_context *context, struct relay *relay, struct bytes first);

// Closes the sockets, with a reset unless `reason` is CLOSE_DONE. Safe at any time after init.
void relay_close(struct relay_context *context, struct relay *relay, enum close_reason reason);

// For a finisher; see timeout_move.
void relay_move_to_loop(struct relay *relay, struct ev_loop *from, struct ev_loop *to);

// What `sender` has sent and its receiver has yet to acknowledge, in the kernel or with us.
uint64_t relay_queued(const struct relay *relay, enum side sender);

static inline int relay_fd(const struct relay *relay, enum side side)
{
    return relay->sockets[side].fd;
}

static inline bool relay_is_tcp(const struct relay *relay, enum side side)
{
    return relay_fd(relay, side) >= 0 && relay->transports[side] == TRANSPORT_TCP;
}

uint64_t relay_delivered(const struct relay *relay, enum side sender);

// Brings counts and times up to date with what the kernel has moved by itself.
void relay_catch_up(struct relay *relay);

// Before an observer notes the offsets at which it joins: from here on, no byte bypasses it.
void relay_prepare_to_observe(struct relay *relay);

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
