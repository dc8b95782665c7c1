// The steps between the connect and the first relayed byte: a PROXY header, PostgreSQL's
// SSLRequest, then a TLS handshake. Each is optional. Dials and health checks both use this.
#pragma once

#include "spliced/conf/conf.h"
#include "spliced/tls/session.h"
#include "spliced/wire/proxy_header.h"

// Starts zeroed. The owner may set the first two members before it prepares the handshake.
struct server_handshake {
    bool sends_ssl_request; // cleared once the server has agreed
    // For a connection that carries only this. The last step sends it and waits for the close.
    struct bytes sole_request;
    bool is_requesting;
    struct text header; // all that is sent before TLS
    size_t sent;
    struct tls_session *tls; // the owner may take it once the handshake is done
    struct failure failure;
};

// `tls` may be NULL. Returns 0 or -ENOMEM.
int server_handshake_prepare(struct server_handshake *handshake, int fd, enum proxy_version version,
                             const struct proxy_header *header, struct tls_client *tls,
                             const struct tls_peer *peer);

// Returns 0 when the handshake is done, or the libev events to wait for. On failure it returns a
// negative errno and sets `failure`. -EPROTONOSUPPORT is a server that declines the SSLRequest.
int server_handshake_step(struct server_handshake *handshake, int fd);

void server_handshake_free(struct server_handshake *handshake);
