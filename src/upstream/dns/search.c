#include "upstream/dns/search.h"

#include <arpa/nameser.h>
#include <errno.h>
#include <stdio.h>

#include "spliced/base/timer.h"

// How long one family's answer waits for the other's, as in RFC 8305, section 3.
#define RESOLUTION_DELAY (50 * MILLISECOND)
// Below the default queue-timeout, so that waiting clients still reach a backup.
#define OVERDUE_AFTER (3500 * MILLISECOND)

bool dns_search_is_waiting(const struct dns_search *search)
{
    return search->queries[DNS_A] || search->queries[DNS_AAAA] || search->queries[DNS_SRV];
}

bool dns_search_has_records(const struct dns_search *search)
{
    for (enum dns_type type = 0; type < DNS_TYPE_COUNT; type++)
        if (search->answers[type].status == ARES_SUCCESS)
            return true;
    return false;
}

void dns_search_stop(struct dns_search *search)
{
    for (enum dns_type type = 0; type < DNS_TYPE_COUNT; type++) {
        dns_query_cancel(&search->queries[type]);
        dns_answer_clear(&search->answers[type]);
    }
    ev_timer_stop(search->channel->loop, &search->on_answer);
    ev_timer_stop(search->channel->loop, &search->stop_waiting);
    ev_timer_stop(search->channel->loop, &search->overdue);
    search->is_overdue = false;
}

// Starts the queries for one full name. Returns 0, or -ENOENT with nothing changed if `position` is
// past the last name.
static int query_at(struct dns_search *search, unsigned position)
{
    struct dns_channel *channel = search->channel;
    char name[NS_MAXDNAME];
    if (dns_domains_complete(&channel->domains, search->name, position, name, sizeof(name)) < 0)
        return -ENOENT;
    dns_search_stop(search);
    search->position = position;
    search->is_single_label = !strchr(name, '.');
    timer_restart(channel->loop, &search->overdue, OVERDUE_AFTER);
    for (enum dns_type type = 0; type < DNS_TYPE_COUNT; type++)
        if (search->types & DNS_TYPE_BIT(type))
            dns_query_start(&search->queries[type], channel, name, type, &search->answers[type],
                            &search->on_answer);
    dns_channel_arm(channel);
    return 0;
}

// NXDOMAIN for A applies to AAAA too. The reverse does not hold (RFC 4074, section 4.2).
static bool lacks_name(const struct dns_search *search)
{
    return search->answers[DNS_A].status == ARES_ENOTFOUND;
}

// A failed query ends the search. The next domain could have another host of the same short name.
static bool may_try_next_name(const struct dns_search *search)
{
    if (dns_search_has_records(search))
        return false;
    if (lacks_name(search))
        return true;
    for (enum dns_type type = 0; type < DNS_TYPE_COUNT; type++) {
        int status = search->answers[type].status;
        // systemd-resolved gives these answers for a name without a dot.
        bool is_declined =
            search->is_single_label && (status == ARES_ESERVFAIL || status == ARES_EREFUSED);
        if (search->queries[type] || !(dns_status_is_negative(status) || is_declined))
            return false;
    }
    return true;
}

static void on_stop_waiting(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct dns_search *search = CONTAINER_OF(timer, struct dns_search, stop_waiting);
    if (!may_try_next_name(search) || query_at(search, search->position + 1) < 0)
        search->on_progress(search);
}

static void on_overdue(struct ev_loop *loop, ev_timer *timer, int events)
{
    struct dns_search *search = CONTAINER_OF(timer, struct dns_search, overdue);
    search->is_overdue = true;
    on_stop_waiting(loop, &search->stop_waiting, events);
}

static void on_answer(struct ev_loop *loop, ev_timer *timer, int events)
{
    struct dns_search *search = CONTAINER_OF(timer, struct dns_search, on_answer);
    if (!dns_search_is_waiting(search))
        on_stop_waiting(loop, &search->stop_waiting, events);
    else if (dns_search_has_records(search) || lacks_name(search))
        timer_restart(loop, &search->stop_waiting, RESOLUTION_DELAY);
}

static void fail(struct dns_search *search, int status)
{
    dns_search_stop(search);
    for (enum dns_type type = 0; type < DNS_TYPE_COUNT; type++)
        if (search->types & DNS_TYPE_BIT(type))
            search->answers[type].status = status;
}

static void on_hosts(void *argument, int status, UNUSED int timeouts, struct ares_addrinfo *result)
{
    struct dns_search *search = argument;
    for (const struct ares_addrinfo_node *node = result ? result->nodes : NULL;
         node && status == ARES_SUCCESS; node = node->ai_next) {
        enum dns_type type = node->ai_family == AF_INET ? DNS_A : DNS_AAAA;
        if (!(search->types & DNS_TYPE_BIT(type)))
            continue;
        struct address address = {0};
        memcpy(&address, node->ai_addr, node->ai_addrlen);
        search->answers[type].ttl = 0;
        search->answers[type].status = status = dns_answer_add(&search->answers[type], &address);
    }
    if (status == ARES_ENOMEM)
        fail(search, status);
    if (result)
        ares_freeaddrinfo(result);
}

// Returns whether /etc/hosts has decided the search. c-ares calls on_hosts before it returns.
static bool query_hosts(struct dns_search *search, const char *name)
{
    struct ares_addrinfo_hints hints = {.ai_flags = ARES_AI_NOSORT, .ai_socktype = SOCK_STREAM};
    ares_getaddrinfo(search->channel->hosts, name, NULL, &hints, on_hosts, search);
    return search->answers[DNS_A].status != ARES_ENODATA ||
           search->answers[DNS_AAAA].status != ARES_ENODATA;
}

// An SRV target ends in a dot, which /etc/hosts seldom has.
static bool search_hosts(struct dns_search *search)
{
    if (query_hosts(search, search->name))
        return true;
    char name[NS_MAXDNAME];
    int length = snprintf(name, sizeof(name), "%s", search->name);
    if (length < 2 || name[length - 1] != '.')
        return false;
    name[length - 1] = '\0';
    return query_hosts(search, name);
}

void dns_search_start(struct dns_search *search, const char *name, unsigned types)
{
    dns_search_stop(search);
    search->name = name;
    search->types = types;
    search->position = 0;
    search->is_single_label = false;
    int status = dns_channel_open(search->channel);
    if (status != ARES_SUCCESS)
        fail(search, status);
    else if (types == DNS_TYPE_BIT(DNS_SRV) || !search_hosts(search))
        query_at(search, 0);
    if (!dns_search_is_waiting(search))
        timer_restart(search->channel->loop, &search->on_answer, 0);
}

void dns_search_init(struct dns_search *search, struct dns_channel *channel,
                     void (*on_progress)(struct dns_search *))
{
    *search = (struct dns_search){.channel = channel, .on_progress = on_progress};
    ev_init(&search->on_answer, on_answer);
    ev_init(&search->stop_waiting, on_stop_waiting);
    ev_init(&search->overdue, on_overdue);
}
