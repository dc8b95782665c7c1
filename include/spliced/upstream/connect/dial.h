// A dial chooses one of an upstream's servers and connects to it, with retries. It runs on a
// worker.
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
    DIAL_CLIENT_LEFT, // `client_error` has the cause
};

enum dial_state {
    DIAL_PAUSED, // there is no socket; a timer may start the connect
    DIAL_QUEUED, // waiting for a server
    DIAL_CONNECTING,
    DIAL_HANDSHAKING, // see server_handshake.h
};

// The local port of the current attempt; see source_ports.h.
enum dial_port {
    DIAL_PORT_FRESH,
    DIAL_PORT_REUSED,
    DIAL_PORT_REPLACED, // fresh, after a reused one has failed
};

struct dial;

// The state of a dial, as an upgrade saves it.
struct dial_progress {
    struct server *server; // the server that `fd` is connecting to; if NULL, `fd` is -1
    int fd;
    unsigned attempts;
    nanoseconds deadline; // 0 if it has none
    bool is_ack_held;     // release 0.1.0 delays the handshake's last ACK
};

struct dial_params {
    const struct dial_progress *progress; // or NULL
    struct mailbox *mailbox;              // the calling worker's
    bool never_waits;                     // fail rather than wait in the upstream's queue
    int client_fd;                        // polled for a reset during a slow dial; or -1
    struct upstream *upstream;
    // Who the client is, for hashing, `send-proxy` and `source client`. It must outlive the dial.
    const struct proxy_header *origin;
    // Optional. Runs before a PROXY header is built, to fill in the fields that only it needs.
    void (*complete_origin)(struct dial *dial);
    // Runs only for a `:*` server. Returns the port that the client dialled, or 0 if it has none.
    uint16_t (*dialled_port)(struct dial *dial);
    uint64_t socket_buffer;  // 0: the kernel's choice
    bool passes_alpn;        // the client negotiated `origin->alpn`, so a TLS server must too
    bool passes_ssl_request; // the client's TLS passes through, and the server must agree to it
    // Optional. The dial then makes one short attempt at this server, whatever its health and
    // limits, and does not judge it. It sends `sole_request`, and ends when the server closes.
    struct server *only_server;
    struct bytes sole_request; // must outlive the dial
};

struct dial {
    struct server_request request; // `request.server` is the server of the latest attempt
    struct upstream *upstream;
    const struct proxy_header *origin;
    void (*complete_origin)(struct dial *dial);
    uint16_t (*dialled_port)(struct dial *dial);
    uint64_t socket_buffer;
    bool passes_alpn, passes_ssl_request;
    struct bytes sole_request;
    int client_fd, client_error;
    enum dial_state state;
    enum dial_port port;
    bool has_waited_for_port;
    int fd;
    struct server_handshake handshake;
    int early_error; // the server accepted and then failed; its data can still be read
    unsigned attempts;
    nanoseconds started_at, deadline; // of this attempt, or of the wait in the queue
    nanoseconds queued_for;           // in the waits that are over
    ev_io io;
    ev_timer timer;
    // The callback may take `fd`, `handshake.tls` and `request.server`. It may also call dial_free
    // and free the dial.
    void (*on_done)(struct dial *dial, enum dial_outcome outcome);
};

// `on_done` may run before this returns.
void dial_start(struct dial *dial, const struct dial_params *params,
                void (*on_done)(struct dial *, enum dial_outcome));

// For a finisher: ends the wait in the queue with the daemon's choice. `key` names the server, or
// is NULL for no server. If this process does not know the key, the queue is served from the
// servers that are free here. `on_done` may run before this returns.
void dial_grant(struct dial *dial, const char *key);

// The dial must not be in DIAL_HANDSHAKING.
struct dial_progress dial_progress(const struct dial *dial);

// For a finisher; see timeout_move. Safe on a zeroed dial.
void dial_move_to_loop(struct dial *dial, struct ev_loop *from, struct ev_loop *to);

// Stops the dial. Closes the socket and releases the server, unless `on_done` took them. Safe on a
// zeroed dial, and safe to call twice.
void dial_free(struct dial *dial);
