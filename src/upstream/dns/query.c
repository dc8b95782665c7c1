#include "upstream/dns/query.h"

#include <arpa/nameser.h>
#include <stdio.h>
#include <strings.h>

#include "spliced/base/timer.h"

#define MAX_CNAMES 16
#define RETRY_SPACING (10 * MILLISECOND)

struct dns_query {
    struct dns_query **handle; // NULL once cancelled: c-ares cannot drop a single query
    struct dns_channel *channel;
    enum dns_type type;
    unsigned cname_count;
    struct dns_answer *answer;
    ev_timer *on_end;
    ev_timer retry;
    bool may_retry;
    char name[];
};

static const struct {
    const char *word;
    ns_type code;
} types[DNS_TYPE_COUNT] = {{"A", ns_t_a}, {"AAAA", ns_t_aaaa}, {"SRV", ns_t_srv}};

const char *dns_type_word(enum dns_type type)
{
    return types[type].word;
}

bool dns_status_is_negative(int status)
{
    return status == ARES_ENODATA || status == ARES_ENOTFOUND;
}

const char *dns_status_text(int status)
{
    return status == DNS_CNAME_LOOP ? "its CNAME records form a loop or too long a chain"
                                    : ares_strerror(status);
}

void dns_answer_clear(struct dns_answer *answer)
{
    free(answer->addresses);
    ares_free_data(answer->services);
    *answer = (struct dns_answer){.status = ARES_ENODATA, .ttl = DURATION_OFF};
}

int dns_answer_add(struct dns_answer *answer, const struct address *address)
{
    struct endpoint *addresses =
        array_with_room(answer->addresses, answer->address_count, sizeof(*addresses));
    if (!addresses)
        return ARES_ENOMEM;
    answer->addresses = addresses;
    addresses[answer->address_count++] = endpoint_of(address);
    return ARES_SUCCESS;
}

static int add_address(struct dns_answer *answer, const ns_rr *record)
{
    bool is_v4 = record->type == ns_t_a;
    if (record->rdlength != (is_v4 ? NS_INADDRSZ : NS_IN6ADDRSZ))
        return ARES_EBADRESP;
    struct address address = address_wildcard(is_v4 ? AF_INET : AF_INET6, 0);
    memcpy(is_v4 ? (void *)&address.v4.sin_addr : &address.v6.sin6_addr, record->rdata,
           record->rdlength);
    return dns_answer_add(answer, &address);
}

// c-ares reports no TTL for SRV or CNAME records, so libc's parser reads the message.
static int read_records(struct dns_query *query, ns_msg *message)
{
    struct dns_answer *answer = query->answer;
    bool has_any = false;
    for (int i = 0; i < ns_msg_count(*message, ns_s_an); i++) {
        ns_rr record;
        if (ns_parserr(message, ns_s_an, i, &record) < 0)
            return ARES_EBADRESP;
        answer->ttl = MIN(answer->ttl, record.ttl * SECOND);
        if (record.type != types[query->type].code || record.rr_class != ns_c_in)
            continue;
        has_any = true;
        int status = query->type == DNS_SRV ? ARES_SUCCESS : add_address(answer, &record);
        if (status != ARES_SUCCESS)
            return status;
    }
    if (!has_any)
        return ARES_ENODATA;
    if (query->type != DNS_SRV)
        return ARES_SUCCESS;
    int status =
        ares_parse_srv_reply(ns_msg_base(*message), (int)ns_msg_size(*message), &answer->services);
    return status == ARES_SUCCESS && !answer->services ? ARES_EBADRESP : status;
}

// Replaces `name` by the target of its CNAME record, or returns ARES_ENODATA.
static int follow_cname(ns_msg *message, char name[NS_MAXDNAME])
{
    ns_rr record;
    for (int i = 0; ns_parserr(message, ns_s_an, i, &record) == 0; i++) {
        if (record.type != ns_t_cname || strcasecmp(record.name, name) != 0)
            continue;
        int length = ns_name_uncompress(ns_msg_base(*message), ns_msg_end(*message), record.rdata,
                                        name, NS_MAXDNAME);
        return length == record.rdlength ? ARES_SUCCESS : ARES_EBADRESP;
    }
    return ARES_ENODATA;
}

// Finds where the message's chain of CNAME records ends. Returns ARES_ENODATA if it has none.
static int follow_chain(struct dns_query *query, ns_msg *message, char name[NS_MAXDNAME])
{
    ns_rr question;
    if (ns_parserr(message, ns_s_qd, 0, &question) < 0)
        return ARES_EBADRESP;
    snprintf(name, NS_MAXDNAME, "%s", question.name);
    unsigned before = query->cname_count;
    int status;
    while ((status = follow_cname(message, name)) == ARES_SUCCESS)
        if (++query->cname_count > MAX_CNAMES)
            return DNS_CNAME_LOOP;
    return status == ARES_ENODATA && query->cname_count > before ? ARES_SUCCESS : status;
}

static void send_query(struct dns_query *query, const char *name);

static void on_retry(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct dns_query *query = CONTAINER_OF(timer, struct dns_query, retry);
    struct dns_channel *channel = query->channel;
    query->cname_count = 0;
    send_query(query, query->name);
    dns_channel_arm(channel);
}

// On a malformed answer, newer c-ares closes the socket and resends all its queries, so they run
// out of tries together. One more try, at staggered times, saves the queries that were not at
// fault.
static void retry_later(struct dns_query *query)
{
    query->may_retry = false;
    timer_restart(query->channel->loop, &query->retry,
                  (1 + query->channel->retry_count++ % 32) * RETRY_SPACING);
}

static void on_reply(void *argument, int status, UNUSED int timeouts, unsigned char *reply,
                     int length)
{
    struct dns_query *query = argument;
    query->channel->query_count--;
    if (!query->handle) {
        free(query);
        return;
    }
    if (status == ARES_EBADRESP && query->may_retry) {
        retry_later(query);
        return;
    }
    ns_msg message;
    if (status == ARES_SUCCESS && ns_initparse(reply, length, &message) < 0)
        status = ARES_EBADRESP;
    if (status == ARES_SUCCESS && (status = read_records(query, &message)) == ARES_ENODATA) {
        char name[NS_MAXDNAME];
        if ((status = follow_chain(query, &message, name)) == ARES_SUCCESS) {
            send_query(query, name);
            return;
        }
    }
    if (status != ARES_SUCCESS)
        dns_answer_clear(query->answer);
    query->answer->status = status;
    *query->handle = NULL;
    timer_restart(query->channel->loop, query->on_end, 0);
    free(query);
}

static void send_query(struct dns_query *query, const char *name)
{
    query->channel->query_count++;
    ares_query(query->channel->ares, name, ns_c_in, (int)types[query->type].code, on_reply, query);
}

void dns_query_start(struct dns_query **handle, struct dns_channel *channel, const char *name,
                     enum dns_type type, struct dns_answer *answer, ev_timer *on_end)
{
    dns_answer_clear(answer);
    struct dns_query *query = *handle = malloc(sizeof(*query) + strlen(name) + 1);
    if (!query) {
        answer->status = ARES_ENOMEM;
        timer_restart(channel->loop, on_end, 0);
        return;
    }
    *query = (struct dns_query){.handle = handle,
                                .channel = channel,
                                .type = type,
                                .answer = answer,
                                .on_end = on_end,
                                .may_retry = true};
    memcpy(query->name, name, strlen(name) + 1);
    ev_init(&query->retry, on_retry);
    send_query(query, name);
}

void dns_query_cancel(struct dns_query **handle)
{
    struct dns_query *query = *handle;
    if (!query)
        return;
    query->handle = NULL;
    if (ev_is_active(&query->retry) || ev_is_pending(&query->retry)) {
        ev_timer_stop(query->channel->loop, &query->retry);
        free(query);
    }
    *handle = NULL;
}
