// Totals of requests by a key, in bounded memory.
#pragma once

#include "ctl/requests/decoding.h"
#include "spliced/base/hash_table.h"

// At either limit, the half of the groups with the least time is merged into `other`.
#define MAX_GROUPS 10000
#define MAX_GROUP_KEY_BYTES (16 * MIB)

// Each doubling of a duration has this many buckets, so a percentile is at most 1/16 too high.
#define BUCKETS_PER_DOUBLING 16
#define DURATION_BUCKETS (29 * BUCKETS_PER_DOUBLING) // microseconds, up to 71 minutes
#define COUNTED_CLIENTS 16

struct group {
    struct hash_node node;
    uint64_t count, errors, answered, unanswered;
    nanoseconds total, longest; // of the answered ones
    uint64_t buckets[DURATION_BUCKETS];
    struct counted_client {
        struct endpoint address;
        uint64_t count; // at most this many
        uint64_t sure;  // and at least this many
    } clients[COUNTED_CLIENTS];
    enum app_protocol protocol;
    size_t key_length;
    char key[];
};

struct groups {
    struct hash_table table;
    struct group **all; // without `other`
    size_t count, key_bytes;
    struct group *other;
};

// Returns 0 or -ENOMEM. Call groups_free in both cases.
int groups_init(struct groups *groups);
void groups_free(struct groups *groups);

void groups_add(struct groups *groups, struct bytes key, enum app_protocol protocol,
                const struct decoded_request *decoded);

// Sorts `all` by total time, the most first.
void groups_rank(struct groups *groups);

nanoseconds group_p99(const struct group *group);

// The client that sent the most requests. It is exact for up to COUNTED_CLIENTS clients.
const struct counted_client *group_top_client(const struct group *group);
