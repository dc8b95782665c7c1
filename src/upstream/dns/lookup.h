// A lookup is one name that the resolver keeps resolved. All who want that name share it.
#pragma once

#include "spliced/base/registry.h"
#include "spliced/upstream/dns/resolver.h"
#include "upstream/dns/search.h"

// One SRV record.
struct service_record {
    struct lookup *target;
    uint16_t port, priority, weight;
};

struct lookup {
    struct registry_entry entry; // keyed by the name, with the prefix "srv:" for a service
    struct resolver *resolver;
    bool is_service;
    struct endpoint *addresses; // sorted
    size_t address_count;
    struct service_record *records; // sorted
    size_t record_count;
    bool is_settled;         // each type has had a first answer or failure
    bool is_failing;         // no type got records
    bool is_failing_in_part; // one type got records, and the other's query failed
    uint64_t changed;        // the resolver's count of changes when this last changed or settled
    unsigned family_users[DNS_AAAA + 1]; // a service's users also count on its targets
    unsigned found_at;                   // the search's position when it last found records
    nanoseconds asked_at;
    struct dns_search search;
    ev_timer refresh;
    ev_timer slot;       // runs while the lookup counts towards the limit on searches
    struct list waiting; // linked while the lookup waits for a slot
};

// Finds or adds a lookup. Returns NULL when out of memory. The first query is sent in the next
// loop iteration, if the lookup is still wanted then.
struct lookup *resolver_want(struct resolver *resolver, const char *name, bool is_service);
void resolver_unwant(struct lookup *lookup); // takes NULL

// Adds 1 or -1 to the users of an address family. A family without users is not queried.
void lookup_count_user(struct lookup *lookup, enum server_family family, int change);

// A list of struct lookup.
const struct list *resolver_lookups(const struct resolver *resolver);

// The name that was passed to resolver_want.
const char *lookup_name(const struct lookup *lookup);

// The highest `changed` of the lookup and its targets.
uint64_t lookup_last_change(const struct lookup *lookup);
