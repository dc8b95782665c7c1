// What every kind of connection has in common. Limits, listings, filters, `kill`, taps and the
// access log use only this part. Each kind embeds it and supplies a table of operations:
//
//   stream   two sockets and a relay; its whole life is in src/proxy/connection/stream.c
//   session  a UDP client with a socket of its own towards a server; see src/proxy/udp/session.c
//   remote   one that a finisher relays; see src/upgrade/finisher/remote.c
//
// A connection belongs to one worker, and only that worker's thread may touch it.
#pragma once

#include "spliced/proxy/connection/state.h"
#include "spliced/proxy/listen/listener.h"
#include "spliced/proxy/worker.h"

#define CONNECTION_TARGET_MASK ((1U << 22) - 1)

// The bit fields keep an idle connection within its budget of memory.
struct connection {
    const struct connection_ops *ops;
    struct list node; // in its worker's connections
    struct worker *worker;
    struct listener_settings *settings; // held
    struct server *server;              // NULL until the dial ends; set even if it failed
    uint64_t id;
    nanoseconds accepted_at;
    uint32_t connect_microseconds; // if `has_connected`
    enum connection_state state : 3;
    unsigned target : 22; // an index into the settings' targets, as routing chose it
    bool has_fallen_back : 1;
    bool has_connected : 1;
    bool has_unbound_port : 1;  // its PROXY header named a port that its listener does not bind
    bool is_admitted : 1;       // counted under its listener's limit
    bool is_client_counted : 1; // and under its client's
    bool owes_keepalive : 1;    // see keepalive.h
    bool stays_in_finisher : 1; // set while an upgrade saves the state
    struct endpoint client;
    struct endpoint local; // read it with connection_local
};

// What only a connection's kind knows about it, at one moment.
struct traffic_view {
    struct direction_traffic {
        uint64_t read, delivered;
        uint64_t datagrams; // 0 for a stream
        uint64_t queued;    // in the sender's socket, with us, and in the receiver's socket
        nanoseconds moved_at;
        enum byte_path path;
        bool is_at_end;   // the sender has ended the stream
        bool is_finished; // and all of it has been passed on
    } directions[2];      // by sender
    struct tls_view {
        bool is_used, is_offloaded, is_established, was_resumed;
    } tls[2];                       // by side
    const char *server_name;        // the TLS name that the client asked for, or NULL
    struct endpoint local;          // the address that the client dialled
    struct endpoint source;         // ours towards the server; AF_UNSPEC if there is none
    enum close_reason abort_reason; // CLOSE_DONE unless a side has failed
    bool is_queued;                 // it waits for a server
    bool is_in_kernel;              // by `relay kernel`
    bool needs_finisher;            // its state cannot be handed to another program
};

// The parts of a view that cost system calls, and are filled in only on request.
enum {
    VIEW_LOCAL = 1,
    VIEW_SOURCE = 2,
    VIEW_QUEUED = 4,
    VIEW_KERNEL_BYTES = 8, // first counts what `relay kernel` has moved since the last look
};

struct diagnosis;
struct saved_connection;

struct connection_ops {
    bool is_udp;
    bool is_in_finisher;
    void (*close)(struct connection *connection, enum close_reason reason);
    void (*view)(struct connection *connection, unsigned parts, struct traffic_view *view);
    // For connection_diagnose, which adds the age and the idle time.
    void (*diagnose)(struct connection *connection, bool with_kernel_facts, nanoseconds now,
                     struct diagnosis *diagnosis);
    // Its list of observers, or NULL if it cannot have any yet. A caller that will add one must say
    // so before it takes a view, so that no byte slips between the two.
    struct relay_observer **(*observers)(struct connection *connection, bool will_add);
    // For an upgrade. `saved` points into the connection.
    void (*save)(struct connection *connection, struct saved_connection *saved);
    // A new finisher calls one of these on each connection. The first moves one that it keeps from
    // the old loop to its worker's new one. The second unlinks one that it does not keep from all
    // that could call it, and frees nothing.
    void (*move_to_loop)(struct connection *connection, struct ev_loop *from);
    void (*abandon)(struct connection *connection);
};

// The one way to end a connection. The caller must not use it afterwards.
static inline void connection_close(struct connection *connection, enum close_reason reason)
{
    connection->ops->close(connection, reason);
}

// `parts` is 0 or a sum of VIEW_ flags. The view's strings point into the connection.
struct traffic_view connection_view(struct connection *connection, unsigned parts);

// The client's transport. Behind a PROXY header, a stream goes by the address in that header.
static inline enum transport connection_transport(const struct connection *connection)
{
    return connection->ops->is_udp ? TRANSPORT_UDP : stream_transport(connection->client.family);
}

static inline bool connection_is_routed(const struct connection *connection)
{
    return connection->state >= CONNECTION_CONNECTING;
}

static inline bool connection_is_relaying(const struct connection *connection)
{
    return connection->state >= CONNECTION_OPEN;
}

const struct endpoint *connection_local(struct connection *connection);

// The port that a `:*` server follows. 0 if a PROXY header names one that the listener does not
// bind.
uint16_t connection_dialled_port(struct connection *connection);

// Its route's target or, once it has fallen back, the fallback.
const struct target *connection_target(const struct connection *connection);

// NULL if it got a file, or has not been routed.
const char *connection_upstream_name(const struct connection *connection);

// How long no byte has moved in that direction.
nanoseconds connection_idle(const struct connection *connection,
                            const struct direction_traffic *direction, nanoseconds now);

// Only the code of a kind (stream, session or remote) calls the functions below.

static inline struct listener_counts *connection_counts(const struct connection *connection)
{
    return &connection->settings->listener->counts[connection->worker->index];
}

// Holds the settings, and lists the connection with its worker.
void connection_register(struct connection *connection, struct listener_settings *settings);

// Logs a change that state.h does not allow as an error, and makes it all the same.
void connection_set_state(struct connection *connection, enum connection_state state);

// After a side's TLS handshake.
void connection_count_tls(const struct connection *connection, enum side side, struct tls_view tls);

// The steps of a close, in this order. The first logs and counts it. The second frees its slots
// under the listener's limits; do that before the sockets close, so that a client which comes
// straight back is admitted. The third releases all else, but not the connection's own memory.
void connection_record_close(struct connection *connection, enum close_reason reason);
void connection_leave_limits(struct connection *connection);
void connection_unregister(struct connection *connection);
