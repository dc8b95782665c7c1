// Looks for a name once: in /etc/hosts, and then under each search domain in turn. A and AAAA are
// separate queries, but move through the domains together, so that both describe one host.
#pragma once

#include "spliced/upstream/dns/query.h"

#define DNS_TYPE_BIT(type) (1U << (type))

struct dns_search {
    struct dns_channel *channel;
    const char *name;
    unsigned types;    // bits of those asked for
    unsigned position; // in the list of full names
    bool is_single_label;
    struct dns_query *queries[DNS_TYPE_COUNT]; // those under way
    struct dns_answer answers[DNS_TYPE_COUNT]; // ARES_ENODATA if under way or not asked for
    bool is_overdue;                           // a query has had no answer for seconds
    ev_timer on_answer, stop_waiting, overdue;
    // Runs from the loop at the search's end, and also before that if a query is slow.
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
