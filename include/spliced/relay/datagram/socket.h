// Reads and sends datagrams in batches. splice(2) would merge them, so they are copied.
//
// A socket's owner reads it with datagram_receive, into the worker's buffers. datagram_send only
// queues. The queue is sent when the loop has served all its ready sockets, so one system call
// carries many datagrams. What cannot be sent then is dropped and counted, as a router would do.
#pragma once

#include <ev.h>

#include "spliced/base/address.h"
#include "spliced/relay/datagram/counts.h"
#include "spliced/relay/stream/state.h"

// Where a datagram came from, and so where its answer goes.
struct datagram_path {
    struct endpoint peer, local;
    uint32_t scope; // the interface, if either address is link-local
};

static inline bool endpoints_are_equal(const struct endpoint *one, const struct endpoint *other)
{
    return one->port == other->port && memcmp(one->ip, other->ip, sizeof(one->ip)) == 0;
}

static inline bool datagram_paths_are_equal(const struct datagram_path *one,
                                            const struct datagram_path *other)
{
    return endpoints_are_equal(&one->peer, &other->peer) &&
           endpoints_are_equal(&one->local, &other->local) && one->scope == other->scope;
}

enum datagram_watch {
    DATAGRAM_STOPPED,
    DATAGRAM_WATCHED,
    DATAGRAM_COALESCING, // a timer reads it
};

struct datagram_socket {
    ev_io io; // `data` is the owner's
    struct datagram_counts *counts;
    struct relay_counts *byte_counts;
    uint32_t kernel_drops;              // that have been counted
    uint32_t coalesce, read_at;         // in microseconds; 0 turns coalescing off
    uint16_t first_queued, last_queued; // indexes into the send queue, from 1
    uint8_t single_reads;               // left before it is read in batches
    enum side peer : 1;                 // who is at the other end
    enum datagram_watch watch : 2;
    bool is_ipv6 : 1;
    bool sets_source : 1;    // each datagram names its source address
    bool has_own_source : 1; // it was bound to an address, which a disconnect does not undo
    bool is_polled : 1;      // it waits for a look at the kernel's count of drops
};

// A worker's buffers and send queue.
struct datagram_context;

struct datagram_context *datagram_context_new(struct ev_loop *loop); // NULL when out of memory
void datagram_context_free(struct datagram_context *context);        // takes NULL

// The socket is stopped, and needs its counts before it is watched or sends.
void datagram_socket_init(struct datagram_socket *socket, int fd, int family, enum side peer,
                          void (*on_ready)(struct ev_loop *, ev_io *, int));

// Call this after the socket's buffers have been sized. `longest` may be DURATION_OFF.
void datagram_socket_coalesce(struct datagram_socket *socket, nanoseconds longest);

// For a new socket towards a server, without GRO. While one answer follows each datagram, a plain
// read is cheaper than a batch. The socket changes to batches and GRO once more than that comes.
void datagram_socket_read_singly(struct datagram_socket *socket);

// Needed only after reads that did not go through datagram_receive.
void datagram_socket_count_kernel_drops(struct datagram_socket *socket);

void datagram_socket_watch(struct datagram_context *context, struct datagram_socket *socket);

// Sends what is queued, and counts the kernel's drops. The socket's counts may then change.
void datagram_socket_settle(struct datagram_context *context, struct datagram_socket *socket);

// Settles it too. The descriptor may then be closed.
void datagram_socket_stop(struct datagram_context *context, struct datagram_socket *socket);

static inline void datagram_drop(struct datagram_counts *counts, enum drop_reason reason)
{
    counter_add(&counts->dropped[reason], 1);
}

// One datagram or, with GRO, several from one sender. All but the last have the size `segment`.
struct datagram_run {
    struct bytes rest;
    size_t segment;
    size_t count;              // of the datagrams that are left
    struct datagram_path path; // only for a client's. `local` is what the kernel says of a wildcard
};

// Takes the run's next datagram, which may be empty. Returns false at the end.
static inline bool datagram_run_next(struct datagram_run *run, struct bytes *datagram)
{
    if (run->count == 0)
        return false;
    run->count--;
    *datagram = (struct bytes){run->rest.data, MIN(run->segment, run->rest.length)};
    run->rest =
        (struct bytes){run->rest.data + datagram->length, run->rest.length - datagram->length};
    return true;
}

struct datagram_batch {
    struct datagram_run *runs;
    size_t count;
    nanoseconds now;
};

// Reads once. The batch is valid until the next read of any socket. If it is empty, a server's
// socket may have errors to take.
struct datagram_batch datagram_receive(struct datagram_context *context,
                                       struct datagram_socket *socket);

// What ICMP has said of the datagrams that were sent to a server.
struct datagram_errors {
    unsigned count;   // of datagrams that did not arrive; the caller counts them as dropped
    int error;        // the last one's negative errno
    bool was_refused; // by the server or a firewall, and not for lack of a route
};

struct datagram_errors datagram_take_errors(struct datagram_socket *socket);

// Queues one datagram, which is `header` and then `payload`. The payload must stay valid until the
// queue is sent, as a batch's datagrams do. `path` is NULL for the connected peer.
void datagram_send(struct datagram_context *context, struct datagram_socket *socket,
                   const struct datagram_path *path, struct bytes header, struct bytes payload);

// Sends at once, to the connected peer, a datagram that another socket has counted as sent.
void datagram_send_again(struct datagram_context *context, struct datagram_socket *socket,
                         struct bytes header, struct bytes payload);

// Sends the queue now.
void datagram_flush(struct datagram_context *context);
