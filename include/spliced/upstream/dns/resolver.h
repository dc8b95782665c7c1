// Keeps names resolved, through c-ares on the main loop. Never blocks.
#pragma once

#include "spliced/base/registry.h"
#include "spliced/upstream/dns/search.h"

struct resolver;

// One SRV record.
struct service_record {
    struct lookup *target;
    uint16_t port, priority, weight;
};

// One name, shared by all who want it. It is looked up again at its TTL, and each type of record
// keeps its last answer while its query fails.
struct lookup {
    struct registry_entry entry; // keyed by the name, with "srv:" before that of a service
    struct resolver *resolver;
    bool is_service;
    struct endpoint *addresses; // sorted
    size_t address_count;
    struct service_record *records; // sorted
    size_t record_count;
    bool is_settled;         // each type has had a first answer or failure
    bool is_failing;         // no type got records
    bool is_failing_in_part; // one type got records, and the other's query failed
    uint64_t changed;        // the resolver's count of changes when it last changed or settled
    unsigned family_users[DNS_AAAA + 1]; // a service passes them on to its targets
    unsigned found_at;                   // the search's position when it last found records
    nanoseconds asked_at;
    struct dns_search search;
    ev_timer refresh;
    ev_timer slot;       // runs while it counts towards the limit on new searches
    struct list waiting; // for its turn to ask
};

// `on_change` runs from the loop, once for all look-ups that changed in about the same moment.
int resolver_open(struct ev_loop *loop, void (*on_change)(void *), void *argument,
                  struct resolver **resolver);
void resolver_close(struct resolver *resolver); // takes NULL

// Runs `on_change` once more, shortly, since it could not follow a change.
void resolver_announce_again(struct resolver *resolver);

// Follows the conf's `resolver` line, and /etc/resolv.conf if that has changed.
void resolver_configure(struct resolver *resolver, const struct conf *conf);

// Returns NULL when out of memory. The first query goes out on the loop's next turn, unless the
// look-up is let go before then.
struct lookup *resolver_want(struct resolver *resolver, const char *name, bool is_service);
void resolver_unwant(struct lookup *lookup); // takes NULL

// Adds 1 or -1 to the users of a family's addresses. A family without users is not asked for.
void lookup_count_user(struct lookup *lookup, enum server_family family, int change);

// Of struct lookup.
const struct list *resolver_lookups(const struct resolver *resolver);

// As resolver_want takes it.
const char *lookup_name(const struct lookup *lookup);

// Frees the look-ups that nobody wants.
void resolver_sweep(struct resolver *resolver);

// The latest change of the look-up or of its targets.
uint64_t lookup_last_change(const struct lookup *lookup);
