// Derives the keys of a QUIC client's Initial packets, and decrypts them (RFC 9001, section 5).
// These keys are no secret: anyone who sees the first packet can derive them.
#pragma once

#include "spliced/wire/quic_packet.h"

struct quic_keys {
    uint8_t payload[16], iv[12], header[16];
};

// Fetches OpenSSL's algorithms, unless that is done. It must succeed before the other calls. Any
// thread may call it.
bool quic_keys_prepare(void);

// Derives the keys from the packet's version and destination id. Returns 0 or -ENOMEM.
int quic_keys_derive(struct quic_keys *keys, const struct quic_packet *packet);

// Writes the packet's frames to `out`, which has room for `packet->encrypted`. Returns their
// length, or -EBADMSG if these are not the packet's keys, or -ENOMEM.
int quic_keys_decrypt(const struct quic_keys *keys, const struct quic_packet *packet, uint8_t *out);
