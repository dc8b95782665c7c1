// The life of a connection: accept -> preread -> admit -> route -> dial -> relay -> close. It runs
// on one worker throughout.
#pragma once

#include "spliced/proxy/listen/listener.h"
#include "spliced/proxy/worker.h"

#define CONNECTION_TARGET_MASK ((1U << 23) - 1)

struct connection {
    struct relay relay;
    struct list node; // in its worker's connections
    struct worker *worker;
    struct listener_settings *settings;
    struct server *server; // NULL until one is connected, or has failed
    union {
        struct setup *setup; // until it is relaying
        char *server_name;   // from then on; or NULL
    };
    uint64_t id;
    nanoseconds accepted_at;
    uint32_t connect_microseconds;
    unsigned target : 23; // of the service, as routing chose it
    bool has_fallen_back : 1;
    bool has_connected : 1;
    bool is_relaying : 1;
    bool owes_keepalive : 1; // it is young, and one of many
    bool is_admitted : 1, is_client_counted : 1;
    bool is_remote : 1;
    bool stays : 1; // with this program, when an upgrade replaces it
    struct endpoint client;
    struct endpoint local; // read it with connection_local
};

// Takes over `fd` and the place reserved for it. `local` is NULL if only the socket knows it.
void connection_open(struct worker *worker, struct listener_settings *settings, int fd,
                     const struct endpoint *client, const struct endpoint *local);

// Gives a connection its service and its relay, and lists it with its worker.
void connection_register(struct connection *connection, struct listener_settings *settings);

// The one way in which a connection ends. Frees it.
void connection_close(struct connection *connection, enum close_reason reason);

enum connection_state {
    CONNECTION_OPEN,
    CONNECTION_HANDSHAKING,
    CONNECTION_CONNECTING,
    CONNECTION_HALF_CLOSED,
    CONNECTION_ABORTING,
    CONNECTION_STATE_COUNT,
};

enum connection_state connection_state(const struct connection *connection);
const char *connection_state_word(enum connection_state state);

// For relay_context.on_end.
void connection_on_relay_end(struct relay *relay, enum close_reason reason);

const struct endpoint *connection_local(struct connection *connection);

// Our address towards the server; AF_UNSPEC if there is none. Costs a system call.
struct endpoint connection_source(const struct connection *connection);

// The TLS name that the client asked for, if we have read one; or else NULL.
const char *connection_server_name(const struct connection *connection);

// After a side's TLS handshake.
void connection_count_tls(const struct connection *connection, enum side side);

// Where it went in the end.
const struct target *connection_target(const struct connection *connection);

// NULL if it got a file, or has not been routed.
const char *connection_upstream_name(const struct connection *connection);

// How long no byte of `sender` has moved.
nanoseconds connection_idle(const struct connection *connection, enum side sender, nanoseconds now);
