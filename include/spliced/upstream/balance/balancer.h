// Chooses among an upstream's servers. All of it runs under the upstream's lock, and a choice takes
// logarithmic time in the number of servers.
#pragma once

#include "spliced/conf/conf.h"
#include "spliced/upstream/server.h"

#define REMEMBERED_ATTEMPTS 4

// The servers and rules that one conf and one set of DNS answers give an upstream.
struct server_set {
    enum balance balance;
    bool keeps_rank; // a retry does not go on to a worse rank
    struct server **members;
    size_t member_count;
    uint16_t *maglev; // positions of members; NULL unless it hashes among several
    uint64_t maglev_signature;
    struct endpoint *sources;
    size_t source_count;

    // The members that take traffic now: the usable ones of the best rank.
    size_t active_count;
    struct server **active;
    uint64_t *weight_sums; // up to and including each active one
    struct server **heap;  // the active ones again, from slot 1, the most deserving first
};

struct balancer {
    struct server_set *server_set;
    uint64_t clock; // the turn that was served last
    uint64_t random;
};

// What a choice may depend on.
struct balance_key {
    uint64_t hash;
    uint64_t name_hash;                        // for `hash sni`; 0 if the client gave no name
    struct server *tried[REMEMBERED_ATTEMPTS]; // held; NULL where there is none
    bool avoids_no_route;                      // servers that have `has_no_route` count as tried
};

static inline bool balance_key_is_retry(const struct balance_key *key)
{
    return key->tried[0] || key->avoids_no_route;
}

// `name` is the TLS server name, and may be empty.
struct balance_key balance_key_of(const struct endpoint *client, struct bytes name);

// With room for that many. NULL when out of memory.
struct server_set *server_set_new(size_t max_members, size_t source_count);
void server_set_free(struct server_set *server_set); // takes NULL

// After a change to the lineup, or to which members are usable.
void balancer_refresh(struct balancer *balancer);

// Counts a connection on the server that it returns. NULL if none is active, or all are full.
struct server *balancer_choose(struct balancer *balancer, const struct balance_key *key);

// Counts a connection that chose its server earlier.
void balancer_count(struct balancer *balancer, struct server *server);

void balancer_release(struct balancer *balancer, struct server *server);
