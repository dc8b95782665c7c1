#include "ctl/requests/groups.h"

#include <errno.h>

struct group_key {
    struct bytes bytes;
    enum app_protocol protocol;
};

int groups_init(struct groups *groups)
{
    *groups = (struct groups){.all = (struct group **)calloc(MAX_GROUPS, sizeof(struct group *)),
                              .other = calloc(1, sizeof(struct group))};
    if (!groups->all || !groups->other)
        return -ENOMEM;
    groups->other->protocol = APP_UNKNOWN;
    return hash_table_resize(&groups->table, MAX_GROUPS, NULL);
}

void groups_free(struct groups *groups)
{
    for (size_t i = 0; i < groups->count; i++)
        free(groups->all[i]);
    free((void *)groups->all);
    free(groups->other);
    hash_table_free(&groups->table);
}

static uint64_t hash_of(struct bytes bytes, uint64_t seed)
{
    uint64_t hash = seed ^ bytes.length;
    for (size_t at = 0; at < bytes.length; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        if (bytes.length - at >= sizeof(word))
            memcpy(&word, bytes.data + at, sizeof(word));
        else
            memcpy(&word, bytes.data + at, bytes.length - at);
        for (int round = 0; round < 2; round++) {
            hash = (hash ^ word) * 0x9e3779b97f4a7c15;
            hash ^= hash >> 32;
            word = seed;
        }
    }
    return hash;
}

static bool has_key(struct hash_node *node, const void *wanted)
{
    const struct group *group = CONTAINER_OF(node, struct group, node);
    const struct group_key *key = wanted;
    return group->protocol == key->protocol && group->key_length == key->bytes.length &&
           memcmp(group->key, key->bytes.data, group->key_length) == 0;
}

static struct hash_node **find(struct groups *groups, struct group_key key)
{
    return hash_table_find(&groups->table, hash_of(key.bytes, groups->table.seed), has_key, &key);
}

static size_t bucket_of(nanoseconds duration)
{
    uint64_t value = (uint64_t)(duration / MICROSECOND);
    size_t doublings = 0;
    for (; value >= 2 * (uint64_t)BUCKETS_PER_DOUBLING; value /= 2)
        doublings++;
    return MIN(doublings * BUCKETS_PER_DOUBLING + (size_t)value, DURATION_BUCKETS - 1);
}

static nanoseconds bucket_limit(size_t bucket)
{
    size_t doublings = MAX(bucket / BUCKETS_PER_DOUBLING, 1) - 1;
    uint64_t value = bucket - doublings * BUCKETS_PER_DOUBLING;
    return (nanoseconds)((value + 1) << doublings) * MICROSECOND;
}

nanoseconds group_p99(const struct group *group)
{
    uint64_t above = 0;
    size_t bucket = DURATION_BUCKETS - 1;
    while (bucket > 0 && (above += group->buckets[bucket]) <= group->answered / 100)
        bucket--;
    return bucket == DURATION_BUCKETS - 1 ? group->longest
                                          : MIN(bucket_limit(bucket), group->longest);
}

// The Space-Saving algorithm: a new client replaces the rarest one, and inherits its count.
static void count_client(struct group *group, const struct counted_client *added)
{
    struct counted_client *rarest = group->clients;
    for (struct counted_client *at = group->clients; at < group->clients + COUNTED_CLIENTS; at++) {
        if (at->count > 0 &&
            memcmp(at->address.ip, added->address.ip, sizeof(at->address.ip)) == 0) {
            at->count += added->count;
            at->sure += added->sure;
            return;
        }
        if (at->count < rarest->count)
            rarest = at;
    }
    *rarest = (struct counted_client){added->address, rarest->count + added->count, added->sure};
}

const struct counted_client *group_top_client(const struct group *group)
{
    const struct counted_client *top = group->clients;
    for (size_t i = 1; i < COUNTED_CLIENTS; i++)
        if (group->clients[i].sure > top->sure)
            top = &group->clients[i];
    return top;
}

// A capture's times can be anything.
static void add_time(struct group *group, nanoseconds total, nanoseconds longest)
{
    group->total += MIN(total, INT64_MAX / 2 - group->total);
    group->longest = MAX(group->longest, MIN(longest, group->total));
}

static void merge(struct group *into, const struct group *group)
{
    into->count += group->count;
    into->errors += group->errors;
    into->answered += group->answered;
    into->unanswered += group->unanswered;
    add_time(into, group->total, group->longest);
    for (size_t i = 0; i < DURATION_BUCKETS; i++)
        into->buckets[i] += group->buckets[i];
    for (size_t i = 0; i < COUNTED_CLIENTS && group->clients[i].count > 0; i++)
        count_client(into, &group->clients[i]);
}

static int compare_groups(const void *left, const void *right)
{
    const struct group *one = *(struct group *const *)left;
    const struct group *other = *(struct group *const *)right;
    if (one->total != other->total)
        return one->total > other->total ? -1 : 1;
    if (one->count != other->count)
        return one->count > other->count ? -1 : 1;
    return strcmp(one->key, other->key);
}

void groups_rank(struct groups *groups)
{
    qsort((void *)groups->all, groups->count, sizeof(struct group *), compare_groups);
}

// Makes room, so that a costly key that comes late still gets a group of its own.
static void merge_lesser_half(struct groups *groups)
{
    groups_rank(groups);
    while (groups->count > MAX_GROUPS / 2 || groups->key_bytes > MAX_GROUP_KEY_BYTES / 2) {
        struct group *group = groups->all[--groups->count];
        merge(groups->other, group);
        hash_link_remove(
            find(groups, (struct group_key){{group->key, group->key_length}, group->protocol}));
        groups->key_bytes -= group->key_length;
        free(group);
    }
}

static struct group *group_for(struct groups *groups, struct group_key key)
{
    struct hash_node *node = *find(groups, key);
    if (node)
        return CONTAINER_OF(node, struct group, node);
    if (groups->count == MAX_GROUPS || groups->key_bytes > MAX_GROUP_KEY_BYTES)
        merge_lesser_half(groups);
    struct group *group = calloc(1, sizeof(*group) + key.bytes.length + 1);
    if (!group)
        return groups->other;
    group->protocol = key.protocol;
    group->key_length = key.bytes.length;
    memcpy(group->key, key.bytes.data, key.bytes.length);
    hash_link_set(find(groups, key), &group->node);
    groups->all[groups->count++] = group;
    groups->key_bytes += key.bytes.length;
    return group;
}

void groups_add(struct groups *groups, struct bytes key, enum app_protocol protocol,
                const struct decoded_request *decoded)
{
    struct group *group = group_for(groups, (struct group_key){key, protocol});
    group->count++;
    group->errors += decoded->result == REQUEST_FAILED;
    group->unanswered += decoded->result == REQUEST_UNANSWERED;
    count_client(group, &(struct counted_client){*decoded->client_end, 1, 1});
    if (!is_answered(decoded->result))
        return;
    group->answered++;
    add_time(group, decoded->duration, decoded->duration);
    group->buckets[bucket_of(decoded->duration)]++;
}
