// The PROXY protocol, versions 1 and 2.
#pragma once

#include "spliced/base/address.h"
#include "spliced/base/text.h"

#define PROXY_V1_LONGEST 107
#define PROXY_V2_LONGEST (16 + 65535)

// Which TLVs to send, as a set of bits.
enum proxy_tlvs {
    PROXY_TLVS_DEFAULT = 0, // authority, alpn and passed
    PROXY_TLVS_AUTHORITY = 1 << 0,
    PROXY_TLVS_ALPN = 1 << 1,
    PROXY_TLVS_SSL = 1 << 2,
    PROXY_TLVS_PASSED = 1 << 3,
    PROXY_TLVS_NONE = 1 << 4, // only alone
};

// A client's TLS session that we have terminated.
struct proxy_tls {
    const char *version;
    bool is_verified; // it has shown a certificate, now or before it resumed
    bool was_resumed;
    char common_name[257]; // of that certificate, in UTF-8; may be empty
};

// The `struct bytes` members point into the caller's memory.
struct proxy_header {
    bool is_local; // the connection is the sender's own, such as a health check
    bool is_datagram;
    struct endpoint source, destination; // AF_UNSPEC if the header names none
    struct bytes unix_paths;             // version 2's address block, for unix sockets
    struct bytes tlvs;
    struct bytes authority, alpn; // for sending: each replaces the TLV of its type, unless empty
    const struct proxy_tls *tls;  // for sending; may be NULL
    unsigned chosen_tlvs;         // for sending: enum proxy_tlvs
};

// Returns the header's length, 0 if more bytes are needed, or -EPROTO and the `problem`.
ssize_t proxy_header_parse(struct bytes input, struct proxy_header *header, const char **problem);

// The same for a datagram, which must begin with a whole header of version 2. Never returns 0.
ssize_t proxy_header_parse_datagram(struct bytes datagram, struct proxy_header *header,
                                    const char **problem);

void proxy_header_add_v1(struct text *out, const struct proxy_header *header);

// Adds the chosen TLVs. A CRC32C among them is recomputed.
void proxy_header_add_v2(struct text *out, const struct proxy_header *header);

// The protocol in a parsed header's TLVs; may be empty.
struct bytes proxy_header_find_alpn(const struct proxy_header *header);

uint32_t crc32c(uint32_t crc, const void *bytes, size_t length);
