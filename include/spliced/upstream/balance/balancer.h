// Chooses among an upstream's servers. Call these functions under the upstream's lock. A choice
// takes logarithmic time in the number of servers, or linear time if it meets a server in slow
// start or goes on to a backup that is not active.
#pragma once

#include "spliced/conf/conf.h"
#include "spliced/upstream/server.h"

#define MAX_TRIED_SERVERS 4

// An upstream's servers and balancing rules, built from one conf and one set of DNS answers.
struct server_set {
    enum balance balance;
    bool keeps_rank; // a retry does not go on to a worse rank
    enum backups_use backups_use;
    enum backups_when backups_when;
    struct server **members;
    size_t member_count, max_members;
    uint16_t *maglev; // member positions; NULL unless hashing among several servers
    uint64_t maglev_signature;
    struct endpoint *sources;
    size_t source_count;

    // The active members: the usable ones of the best rank. They take the new connections.
    size_t active_count;
    struct server **active;
    uint64_t *weight_sums; // running totals of the active servers' weights
    struct server **heap;  // the active servers, from index 1, with the next choice first
};

struct balancer {
    struct server_set *server_set;
    uint64_t virtual_time; // round robin: the deadline of the server that was chosen last
    uint64_t random;
};

// The facts about a connection that may affect the choice of its server.
struct balance_key {
    uint64_t hash;
    uint64_t name_hash;                      // for `hash sni`; 0 if the client sent no name
    struct server *tried[MAX_TRIED_SERVERS]; // each is held; unused entries are NULL
    bool avoids_no_route;                    // treat servers with `has_no_route` as tried
};

static inline bool balance_key_is_retry(const struct balance_key *key)
{
    return key->tried[0] || key->avoids_no_route;
}

// `name` is the TLS server name, and may be empty.
struct balance_key balance_key_of(const struct endpoint *client, struct bytes name);

// Returns an empty set, or NULL when out of memory.
struct server_set *server_set_new(size_t max_members, size_t source_count);
void server_set_free(struct server_set *server_set); // takes NULL

// Call after the server set has changed, or a member's `is_usable` or `withheld_percent`.
void balancer_refresh(struct balancer *balancer);

// Returns a server and counts a connection on it. Returns NULL if no server is active, or if all
// are full.
struct server *balancer_choose(struct balancer *balancer, const struct balance_key *key);

// Counts a connection whose server was chosen earlier.
void balancer_count(struct balancer *balancer, struct server *server);

void balancer_release(struct balancer *balancer, struct server *server);
