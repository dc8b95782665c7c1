// Queries one record type of one full name, and follows CNAME records. A "status" in this folder is
// a c-ares status code, not an errno.
#pragma once

#include "upstream/dns/channel.h"

enum dns_type {
    DNS_A,
    DNS_AAAA,
    DNS_SRV,
    DNS_TYPE_COUNT,
};

// Our one addition to the c-ares status codes.
#define DNS_CNAME_LOOP (-1)

struct dns_answer {
    int status;      // ARES_SUCCESS only with an address or a service
    nanoseconds ttl; // the lowest among its records, including CNAME records
    struct endpoint *addresses;
    size_t address_count;
    struct ares_srv_reply *services;
};

// Returns ARES_SUCCESS or ARES_ENOMEM.
int dns_answer_add(struct dns_answer *answer, const struct address *address);

// Frees the records, and sets the status to ARES_ENODATA.
void dns_answer_clear(struct dns_answer *answer);

// Whether the status says that there is no such record, rather than that the query failed.
bool dns_status_is_negative(int status);
const char *dns_status_text(int status);

const char *dns_type_word(enum dns_type type);

struct dns_query;

// The channel must be open. `*handle` is non-NULL while the query is in flight. When the query
// ends, which may be at once, it fills `answer` and starts the timer `on_end`. The timer ensures
// that the caller's code never runs inside c-ares.
void dns_query_start(struct dns_query **handle, struct dns_channel *channel, const char *name,
                     enum dns_type type, struct dns_answer *answer, ev_timer *on_end);
void dns_query_cancel(struct dns_query **handle);
