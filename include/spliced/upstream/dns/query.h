// Asks for one type of record of one full name, and follows its CNAME records.
#pragma once

#include "spliced/upstream/dns/channel.h"

enum dns_type {
    DNS_A,
    DNS_AAAA,
    DNS_SRV,
    DNS_TYPE_COUNT,
};

// A status beside those of c-ares.
#define DNS_CNAME_LOOP (-1)

struct dns_answer {
    int status;      // ARES_SUCCESS only with an address or a service
    nanoseconds ttl; // the least of its records, CNAME records included
    struct endpoint *addresses;
    size_t address_count;
    struct ares_srv_reply *services;
};

// Returns ARES_SUCCESS or ARES_ENOMEM.
int dns_answer_add(struct dns_answer *answer, const struct address *address);

// Frees its records, and leaves ARES_ENODATA.
void dns_answer_clear(struct dns_answer *answer);

// Whether the status says that there is no such record, rather than that the query failed.
bool dns_status_is_negative(int status);
const char *dns_status_text(int status);

const char *dns_type_word(enum dns_type type);

struct dns_query;

// The channel must be open. `*handle` is set while the query is under way. At its end, which may be
// at once, `answer` is filled and `on_end` is started, so that no caller runs inside c-ares.
void dns_query_start(struct dns_query **handle, struct dns_channel *channel, const char *name,
                     enum dns_type type, struct dns_answer *answer, ev_timer *on_end);
void dns_query_cancel(struct dns_query **handle);
