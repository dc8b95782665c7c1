// A connection as plain values, in the state or in a finisher's report. For the upgrade's own use.
#pragma once

#include "spliced/proxy/connection/setup.h"
#include "spliced/relay/stream/saved.h"

enum phase {
    PHASE_RELAY,
    PHASE_HEADER,
    PHASE_HELLO,
    PHASE_DIAL,
    PHASE_ELSEWHERE, // in a finisher
    PHASE_UNKNOWN,
};

struct saved_target {
    const char *upstream, *file;
};

struct saved_connection {
    uint64_t id;
    enum phase phase;
    unsigned worker;
    const char *listener;
    struct relay_conf relay_conf;
    nanoseconds accepted_at;
    struct endpoint client, local;
    bool is_admitted, is_client_counted, owes_keepalive;

    struct saved_target target, fallback;
    bool has_fallen_back, has_connected;
    unsigned connect_microseconds;
    const char *server; // its key
    const char *server_name;
    struct saved_relay relay;

    // Before the relay.
    struct bytes header, input;
    nanoseconds routed_at;
    struct dial_progress dial;

    // Elsewhere.
    unsigned finisher; // its pid
    enum connection_state state;
    struct saved_tls {
        bool is_there, is_offloaded, has_shaken_hands, was_resumed;
    } tls[2];
    struct endpoint source;
    bool is_queued, is_closed;
    enum close_reason close_reason;
};

void saved_connection_codec(struct state_codec *codec, struct saved_connection *saved);

// Whether another program could take it. It may yet decline.
bool connection_can_move(const struct connection *connection);

// These point into the connection. The second says only what holds for one in a finisher.
void connection_save(struct connection *connection, struct saved_connection *saved);
void connection_save_elsewhere(struct connection *connection, struct saved_connection *saved);

// Adds the record.
void saved_connection_add(struct state_codec *codec, struct saved_connection *saved);
