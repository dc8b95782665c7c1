// What comes between the connect and the first relayed byte: a PROXY header, then a TLS handshake.
// Dials and health checks share it.
#pragma once

#include "spliced/conf/conf.h"
#include "spliced/tls/session.h"
#include "spliced/wire/proxy_header.h"

// Starts zeroed.
struct server_handshake {
    struct text header;
    size_t sent;
    struct tls_session *tls; // for the owner to take, once it is done
    struct failure failure;
};

// `tls` may be NULL. Returns 0 or -ENOMEM.
int server_handshake_prepare(struct server_handshake *handshake, int fd, enum proxy_version version,
                             const struct proxy_header *header, struct tls_client *tls,
                             const struct tls_peer *peer);

// Returns 0 when it is done, the libev events to wait for, or a negative errno with the failure.
int server_handshake_step(struct server_handshake *handshake, int fd);

void server_handshake_free(struct server_handshake *handshake);
