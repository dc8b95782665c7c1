// Gets a worker a socket that is connected to one of an upstream's servers.
#pragma once

#include "spliced/upstream/connect/server_handshake.h"
#include "spliced/upstream/upstream.h"

enum dial_outcome {
    DIAL_CONNECTED,
    DIAL_FAILED,
    DIAL_TIMED_OUT,
    DIAL_NO_SERVER,
    DIAL_QUEUE_TIMED_OUT,
    DIAL_NO_RESOURCES,
    DIAL_CLIENT_LEFT, // with `client_error`
};

enum dial_state {
    DIAL_PAUSED, // has no socket, and a timer may start the connect
    DIAL_QUEUED, // for a server
    DIAL_CONNECTING,
    DIAL_HANDSHAKING,
};

// The local port of the current attempt; see source_ports.h.
enum dial_port {
    DIAL_PORT_FRESH,
    DIAL_PORT_REUSED,
    DIAL_PORT_REPLACED, // fresh, after a reused one has failed
};

struct dial;

// How far a dial had come in an earlier program.
struct dial_progress {
    struct server *server; // that `fd` is connecting to; or NULL, and then `fd` is -1
    int fd;
    unsigned attempts;
    nanoseconds deadline; // 0 if it has none
    bool is_ack_held;     // release 0.1.0 delays the handshake's last ACK
};

struct dial_params {
    const struct dial_progress *progress; // or NULL
    struct mailbox *mailbox;              // the calling worker's
    bool never_waits;                     // in the upstream's queue
    int client_fd;                        // watched for a reset while the dial takes long; or -1
    struct upstream *upstream;
    // Who the client is, for hashing, `send-proxy` and `source client`. It must outlive the dial.
    const struct proxy_header *origin;
    // If set, runs before a PROXY header is made, to fill in what only that needs.
    void (*complete_origin)(struct dial *dial);
    uint64_t socket_buffer; // 0: the kernel's choice
    bool passes_alpn;       // the client has agreed on `origin->alpn`, so a TLS server must too
};

struct dial {
    struct server_request request; // `claim.server` is the one being tried, or the last that was
    struct upstream *upstream;
    const struct proxy_header *origin;
    void (*complete_origin)(struct dial *dial);
    uint64_t socket_buffer;
    bool passes_alpn;
    int client_fd, client_error;
    enum dial_state state;
    enum dial_port port;
    bool has_waited_for_port;
    int fd;
    struct server_handshake handshake;
    int early_error; // the server accepted and then failed; what it sent can still be read
    unsigned attempts;
    nanoseconds started_at, deadline; // of this attempt, or of the wait in the queue
    ev_io io;
    ev_timer timer;
    // May take `fd`, `greeting.tls` and `claim.server`, call dial_free and free the dial.
    void (*on_done)(struct dial *dial, enum dial_outcome outcome);
};

// `on_done` may run before this returns.
void dial_start(struct dial *dial, const struct dial_params *params,
                void (*on_done)(struct dial *, enum dial_outcome));

// Ends a wait by another process's word: with the server of this key, or with none if it is NULL.
// If the key is not known here, whatever is free here goes to those that wait. `on_done` may run.
void dial_grant(struct dial *dial, const char *key);

// Of a dial that has not begun a greeting.
struct dial_progress dial_progress(const struct dial *dial);

// For a finisher; see timeout_move. Safe on a zeroed dial.
void dial_move_to_loop(struct dial *dial, struct ev_loop *from, struct ev_loop *to);

// Stops the dial, and lets go of the socket and the server unless they were taken. Safe on a zeroed
// dial, and on one that was freed before.
void dial_free(struct dial *dial);
