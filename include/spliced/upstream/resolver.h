// Keeps names resolved, through c-ares on the main loop. Never blocks.
#pragma once

#include "spliced/base/registry.h"
#include "spliced/upstream/dns_channel.h"

struct resolver;

// One SRV record.
struct service_record {
    struct lookup *target;
    uint16_t port, priority, weight;
};

// One name, shared by all who want it. It is looked up again at its TTL, and a failure keeps the
// last answer.
struct lookup {
    struct registry_entry entry; // keyed by the name, with "srv:" before that of a service
    struct resolver *resolver;
    bool is_service;
    struct endpoint *addresses; // sorted
    size_t address_count;
    struct service_record *records; // sorted
    size_t record_count;
    bool is_settled; // has had a first answer or failure
    bool is_failing;
    uint64_t changed; // the resolver's count of changes when it last changed or settled
    ev_timer refresh;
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

// Of struct lookup.
const struct list *resolver_lookups(const struct resolver *resolver);

// As resolver_want takes it.
const char *lookup_name(const struct lookup *lookup);

// Returns whether a query for an unwanted name is still under way.
bool resolver_sweep(struct resolver *resolver);

// The latest change of the look-up or of its targets.
uint64_t lookup_last_change(const struct lookup *lookup);
