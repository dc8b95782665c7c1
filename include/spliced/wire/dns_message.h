// The query of a DNS health check, and as much of an answer as the check needs (RFC 1035).
#pragma once

#include "spliced/base/text.h"

// A header, the longest name, a type and a class.
#define DNS_QUERY_LONGEST (12 + 255 + 4)
#define DNS_NOERROR 0

struct dns_query_message {
    uint8_t data[DNS_QUERY_LONGEST];
    size_t length;
};

// Asks for recursion, in class IN. Returns 0, or -EINVAL if the name does not fit a query.
int dns_message_make_query(struct dns_query_message *query, uint16_t id, const char *name,
                           uint16_t type);

// Returns the answer's rcode, or -ENOMSG if the datagram is no answer to this query.
int dns_message_rcode(const struct dns_query_message *query, struct bytes datagram);

// Such as "NXDOMAIN"; or NULL if the rcode has no name.
const char *dns_rcode_name(int rcode);
