// The PROXY protocol, versions 1 and 2.
#pragma once

#include "spliced/base/address.h"
#include "spliced/base/text.h"

#define PROXY_V1_LONGEST 107
#define PROXY_V2_LONGEST (16 + 65535)

// Its bytes are borrowed.
struct proxy_header {
    bool is_local;                       // the sender speaks for itself, as a health check does
    struct endpoint source, destination; // AF_UNSPEC if the header names none
    struct bytes unix_paths;             // version 2's address block, if it is of unix sockets
    struct bytes tlvs;
    struct bytes authority, alpn; // to send: each replaces the TLV of its type, unless it is empty
};

// Returns the header's length, 0 if more bytes are needed, or -EPROTO and the `problem`.
ssize_t proxy_header_parse(struct bytes input, struct proxy_header *header, const char **problem);

void proxy_header_add_v1(struct text *out, const struct proxy_header *header);

// Passes the TLVs on. A checksum among them is made anew.
void proxy_header_add_v2(struct text *out, const struct proxy_header *header);

uint32_t crc32c(uint32_t crc, const void *bytes, size_t length);
