// The client's TLS. It offers one protocol, cipher and group, so every proxy does the same work,
// and never resumes. The handshake happens within the first sends and receives.
#pragma once

#include <openssl/types.h>

#include "spliced/base/basics.h"

// `is_bulk` gives each session a large read buffer.
void tls_init(bool is_bulk);

// NULL without tls_init. Makes the socket non-blocking.
SSL *tls_open(int fd);

// As recv and send. A send that waits for the handshake, and not for room, returns 0.
ssize_t tls_receive(SSL *session, uint8_t *bytes, size_t max);
ssize_t tls_send(SSL *session, const uint8_t *bytes, size_t length);

void tls_close(SSL *session); // takes NULL
