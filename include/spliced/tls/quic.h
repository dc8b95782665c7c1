// Reads the ClientHello from a QUIC client's Initial packets, in versions 1 and 2. Their keys
// follow from the packet itself, so no certificate is needed.
#pragma once

#include "spliced/base/failure.h"
#include "spliced/wire/hello.h"
#include "spliced/wire/quic_packet.h"

struct quic_reader;

// Says whether this build can read QUIC, and does the slow part of the first quic_reader_new.
int quic_prepare(struct failure *failure);

// Whether the datagram starts as a client's Initial packet does, or as a 0-RTT packet, which may
// arrive before its Initial. It decrypts nothing.
static inline bool quic_is_initial(struct bytes datagram)
{
    struct quic_packet packet;
    return quic_packet_next(&datagram, &packet) && packet.type != QUIC_HANDSHAKE;
}

// NULL when out of memory.
struct quic_reader *quic_reader_new(void);
void quic_reader_free(struct quic_reader *reader); // takes NULL

// Takes one datagram, which it does not change. Datagrams and frames may come in any order, and
// more than once. Returns HELLO_PARTIAL until the hello is whole, and never HELLO_UNDECIDED. After
// HELLO_KNOWN, the hello's protocol is PROTOCOL_TLS, or PROTOCOL_OTHER if this is not QUIC.
enum hello_progress quic_reader_add(struct quic_reader *reader, struct bytes datagram);

// Valid until the reader is freed.
const struct hello *quic_reader_hello(const struct quic_reader *reader);

// The memory that the reader holds.
size_t quic_reader_size(const struct quic_reader *reader);
