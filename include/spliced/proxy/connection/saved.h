// A connection as plain values: a `connection` or `session` record in an upgrade's state, or in a
// finisher's report. docs/upgrade-state.md describes the fields.
#pragma once

#include "spliced/proxy/connection/connection.h"
#include "spliced/proxy/udp/saved.h"
#include "spliced/relay/stream/saved.h"
#include "spliced/upstream/connect/dial.h"
#include "spliced/wire/diagnosis.h"

// Which fields the record has. The format fixes these, so they are coarser than the states.
enum saved_phase {
    PHASE_RELAY,
    PHASE_HEADER,
    PHASE_HELLO,
    PHASE_DIAL,
    PHASE_REMOTE,  // in a finisher
    PHASE_UNKNOWN, // from a later release
};

struct saved_target {
    const char *upstream, *file;
};

struct saved_connection {
    uint64_t id;
    enum saved_phase phase;
    unsigned worker;
    const char *listener;
    struct relay_conf relay_conf;
    nanoseconds accepted_at;
    struct endpoint client, local;
    bool is_admitted, is_client_counted, owes_keepalive;

    struct saved_target target, fallback;
    bool has_fallen_back, has_connected, has_unbound_port;
    unsigned connect_microseconds;
    const char *server; // its key
    const char *server_name;
    struct saved_relay relay;   // of a remote one, only how far its streams have come
    struct diagnosis diagnosis; // whole only in PHASE_REMOTE; see relay_save_timing
    bool is_answer_due;

    // In the phases before the relay.
    struct bytes header, input;
    bool is_passthrough;
    nanoseconds routed_at;
    struct dial_progress dial;

    // A UDP session has PHASE_RELAY, or PHASE_HELLO with its held datagrams as `input`.
    bool is_udp;
    struct datagram_conf datagrams;
    struct saved_session session;

    // In PHASE_REMOTE.
    unsigned finisher; // its pid
    enum connection_state state;
    struct tls_view tls[2];
    struct endpoint source;
    bool is_queued, is_closed;
    enum close_reason close_reason;
};

static inline bool record_is_connection(const struct state_record *record)
{
    return state_record_is(record, "connection") || state_record_is(record, "session");
}

void saved_connection_codec(struct state_codec *codec, struct saved_connection *saved);

// Adds a whole record.
void saved_connection_add(struct state_codec *codec, struct saved_connection *saved);

// These two overwrite `saved`, which then points into the connection. The first is where a kind's
// own `save` begins. The second describes any kind as another process may know it.
void connection_save_common(const struct connection *connection, struct saved_connection *saved);
void connection_save_as_remote(struct connection *connection, struct saved_connection *saved);

// The common part, less what the kind fills in: operations, settings, state and target.
struct connection connection_of_saved(struct worker *worker, const struct saved_connection *saved);

// Counts it under the limits that had admitted it, unless it is counted already.
void connection_restore_limits(struct connection *connection, const struct saved_connection *saved);

// The server of its upstream that has this key. NULL if `key` is NULL, or that server is gone.
struct server *connection_find_server(const struct connection *connection, const char *key);

// Makes that its server, if there is one, and counts it there.
void connection_restore_server(struct connection *connection, const char *key);

// Settings of its own, which the caller must drop. NULL when out of memory.
struct listener_settings *listener_settings_for_saved(struct proxy *proxy,
                                                      const struct saved_connection *saved);
