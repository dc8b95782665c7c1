#include "spliced/wire/dns_message.h"

#include <arpa/nameser.h>
#include <ctype.h>
#include <errno.h>
#include <resolv.h>

// Offsets in the header.
#define ID_AT 0
#define FLAGS_AT 2
#define QUESTION_COUNT_AT 4

#define FLAG_RESPONSE 0x8000
#define FLAG_RECURSION_DESIRED 0x0100
#define OPCODE_MASK 0x7800
#define RCODE_MASK 0x000f

int dns_message_make_query(struct dns_query_message *query, uint16_t id, const char *name,
                           uint16_t type)
{
    *query = (struct dns_query_message){0};
    ns_put16(id, query->data + ID_AT);
    ns_put16(FLAG_RECURSION_DESIRED, query->data + FLAGS_AT);
    ns_put16(1, query->data + QUESTION_COUNT_AT);
    uint8_t *at = query->data + NS_HFIXEDSZ;
    int name_length = dn_comp(name, at, NS_MAXCDNAME, NULL, NULL);
    if (name_length < 0)
        return -EINVAL;
    at += name_length;
    ns_put16(type, at);
    ns_put16(ns_c_in, at + NS_INT16SZ);
    query->length = (size_t)(at - query->data) + NS_QFIXEDSZ;
    return 0;
}

// A message's first name is never compressed, but a server may change its case.
static bool repeats_question(const struct dns_query_message *query, struct bytes answer)
{
    if (answer.length < query->length)
        return false;
    size_t name_end = query->length - NS_QFIXEDSZ;
    for (size_t at = NS_HFIXEDSZ; at < name_end; at++)
        if (tolower((unsigned char)answer.data[at]) != tolower(query->data[at]))
            return false;
    return memcmp(answer.data + name_end, query->data + name_end, NS_QFIXEDSZ) == 0;
}

int dns_message_rcode(const struct dns_query_message *query, struct bytes datagram)
{
    const uint8_t *header = (const uint8_t *)datagram.data;
    if (datagram.length < NS_HFIXEDSZ || ns_get16(header + ID_AT) != ns_get16(query->data + ID_AT))
        return -ENOMSG;
    unsigned flags = ns_get16(header + FLAGS_AT);
    if ((flags & (FLAG_RESPONSE | OPCODE_MASK)) != FLAG_RESPONSE)
        return -ENOMSG;
    int rcode = (int)(flags & RCODE_MASK);
    unsigned questions = ns_get16(header + QUESTION_COUNT_AT);
    // A server that rejects a query unread cannot repeat its question.
    if (questions == 0 && rcode != DNS_NOERROR)
        return rcode;
    return questions == 1 && repeats_question(query, datagram) ? rcode : -ENOMSG;
}

const char *dns_rcode_name(int rcode)
{
    static const char *const names[] = {"NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN",
                                        "NOTIMP",  "REFUSED", "YXDOMAIN", "YXRRSET",
                                        "NXRRSET", "NOTAUTH", "NOTZONE"};
    return (size_t)rcode < ARRAY_LENGTH(names) ? names[rcode] : NULL;
}
