// The PROXY protocol, versions 1 and 2.
#pragma once

#include "spliced/base/address.h"
#include "spliced/base/text.h"

#define PROXY_V1_LONGEST 107
#define PROXY_V2_LONGEST (16 + 65535)

// The `struct bytes` members point into the caller's memory.
struct proxy_header {
    bool is_local; // the connection is the sender's own, such as a health check
    bool is_datagram;
    struct endpoint source, destination; // AF_UNSPEC if the header names none
    struct bytes unix_paths;             // version 2's address block, for unix sockets
    struct bytes tlvs;
    struct bytes authority, alpn; // for sending: each replaces the TLV of its type, unless empty
};

// Returns the header's length, 0 if more bytes are needed, or -EPROTO and the `problem`.
ssize_t proxy_header_parse(struct bytes input, struct proxy_header *header, const char **problem);

// The same for a datagram, which must begin with a whole header of version 2. Never returns 0.
ssize_t proxy_header_parse_datagram(struct bytes datagram, struct proxy_header *header,
                                    const char **problem);

void proxy_header_add_v1(struct text *out, const struct proxy_header *header);

// Forwards the TLVs. A CRC32C among them is recomputed.
void proxy_header_add_v2(struct text *out, const struct proxy_header *header);

uint32_t crc32c(uint32_t crc, const void *bytes, size_t length);
