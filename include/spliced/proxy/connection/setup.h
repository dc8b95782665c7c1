// What a connection needs only until its relay starts.
#pragma once

#include "spliced/base/timeout.h"
#include "spliced/proxy/limits/pending_handshakes.h"
#include "spliced/proxy/loaded_conf.h"
#include "spliced/upstream/connect/dial.h"
#include "spliced/wire/hello.h"

struct setup {
    struct connection *connection;
    struct preread *preread; // NULL if the listener reads nothing itself
    struct proxy_header origin;
    nanoseconds routed_at;
    struct dial dial;
};

enum preread_phase {
    PREREAD_HEADER,
    PREREAD_TLS,
    PREREAD_HELLO,
    PREREAD_OVER,
};

// PROXY header -> admission -> TLS handshake or hello -> route
struct preread {
    struct connection *connection;
    struct loaded_conf *loaded_conf; // held, and with it the conf
    const struct listen_conf *conf;
    const struct tls_server *tls;
    enum preread_phase phase;
    struct pending_handshake pending;
    ev_io io;
    struct timeout timeout;
    struct text header;
    struct text input; // read for routing, and still owed to the server
    struct hello hello;
    enum hello_progress progress;
    struct server_name_text server_name;
};

// Ends in connection_connect or connection_close, perhaps before it returns.
void preread_start(struct connection *connection);

// Goes on from what an earlier program had read. Unless that phase is over, the service must be the
// conf's. Returns 0 or -ENOMEM.
int preread_resume(struct connection *connection, enum preread_phase phase, struct bytes header,
                   struct bytes input);

void preread_free(struct preread *preread); // takes NULL

// Sends the connection to its target.
void connection_connect(struct connection *connection);
void connection_resume_connect(struct connection *connection, nanoseconds routed_at,
                               const struct dial_progress *progress);
