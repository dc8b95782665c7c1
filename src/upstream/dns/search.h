// Resolves a name once: first in /etc/hosts, then under each search domain. A and AAAA are separate
// queries. They move through the domains together, so that both answers describe the same host.
#pragma once

#include "upstream/dns/query.h"

#define DNS_TYPE_BIT(type) (1U << (type))

struct dns_search {
    struct dns_channel *channel;
    const char *name;
    unsigned types;    // the DNS_TYPE_BIT of each type to query
    unsigned position; // in the list of full names
    bool is_single_label;
    struct dns_query *queries[DNS_TYPE_COUNT]; // those in flight
    struct dns_answer answers[DNS_TYPE_COUNT]; // ARES_ENODATA if in flight or not queried
    bool is_overdue;                           // a query has had no answer for seconds
    ev_timer on_answer, stop_waiting, overdue;
    // Runs from the loop when the search ends. It also runs earlier if a query is slow.
    void (*on_progress)(struct dns_search *search);
};

void dns_search_init(struct dns_search *search, struct dns_channel *channel,
                     void (*on_progress)(struct dns_search *));

// `name` must outlive the search.
void dns_search_start(struct dns_search *search, const char *name, unsigned types);

// Cancels its queries and frees its answers.
void dns_search_stop(struct dns_search *search);

bool dns_search_is_waiting(const struct dns_search *search);
bool dns_search_has_records(const struct dns_search *search);
