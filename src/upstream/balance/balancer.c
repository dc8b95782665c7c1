// One heap orders the active servers for round robin, least connections and `first`. Random and
// hash balancing use the heap only to learn whether any server is free, or as a last resort.
//
// Round robin is stride scheduling. Each server has a deadline in virtual time, and the earliest
// deadline is chosen. A choice advances that server's deadline by a stride that is inversely
// proportional to its weight. This interleaves heavy and light servers evenly.
#include "spliced/upstream/balance/balancer.h"

#include <math.h>

#include "spliced/base/map.h"
#include "upstream/balance/maglev.h"

#define UNIT_STRIDE ((uint64_t)1 << 40) // the stride of weight 1; virtual time wraps around
#define HASH_PROBES 16

struct balance_key balance_key_of(const struct endpoint *client, struct bytes name)
{
    return (struct balance_key){.hash = hash_bytes(client->ip, sizeof(client->ip), 0),
                                .name_hash =
                                    name.length ? hash_bytes(name.data, name.length, 0) : 0};
}

struct server_set *server_set_new(size_t max_members, size_t source_count)
{
    struct server_set *server_set = calloc(1, sizeof(*server_set));
    if (!server_set)
        return NULL;
    size_t room = max_members + 1;
    server_set->members = (struct server **)calloc(3 * room, sizeof(struct server *));
    server_set->weight_sums = calloc(room, sizeof(uint64_t));
    server_set->sources = calloc(source_count + 1, sizeof(struct endpoint));
    if (!server_set->members || !server_set->weight_sums || !server_set->sources) {
        server_set_free(server_set);
        return NULL;
    }
    server_set->active = server_set->members + room;
    server_set->heap = server_set->active + room;
    server_set->max_members = max_members;
    server_set->source_count = source_count;
    return server_set;
}

void server_set_free(struct server_set *server_set)
{
    if (!server_set)
        return;
    for (size_t i = 0; i < server_set->member_count; i++)
        server_set->members[i]->entry.wanted--;
    free((void *)server_set->members);
    free(server_set->weight_sums);
    free(server_set->sources);
    free(server_set->maglev);
    free(server_set);
}

static bool is_full(const struct server *server)
{
    return server->max_connections && server->connections >= server->max_connections;
}

static bool is_free(const struct server *server)
{
    return !is_full(server) && !server->is_avoided;
}

static unsigned share_percent(const struct server *server)
{
    return 100 - server->withheld_percent;
}

// Below 0 if `one` has fewer connections for its weight, which slow start reduces.
static int64_t compare_loads(const struct server *one, const struct server *other)
{
    return (int64_t)one->connections * other->weight * MAX(share_percent(other), 1) -
           (int64_t)other->connections * one->weight * MAX(share_percent(one), 1);
}

static bool comes_before(const struct server_set *server_set, const struct server *one,
                         const struct server *other)
{
    if (is_free(one) != is_free(other))
        return is_free(one);
    int64_t order = 0;
    if (server_set->balance == BALANCE_LEAST_CONNECTIONS)
        order = compare_loads(one, other);
    if (order == 0 && server_set->balance != BALANCE_FIRST)
        order = (int64_t)(one->virtual_deadline - other->virtual_deadline);
    return order ? order < 0 : one->position < other->position;
}

static void heap_put(struct server_set *server_set, struct server *server, size_t index)
{
    server_set->heap[index] = server;
    server->heap_index = index;
}

// Restores the heap order after a server's load, deadline or availability has changed.
static void reorder(struct server_set *server_set, struct server *server)
{
    struct server **heap = server_set->heap;
    size_t index = server->heap_index;
    if (index == 0)
        return;
    for (; index > 1 && comes_before(server_set, server, heap[index / 2]); index /= 2)
        heap_put(server_set, heap[index / 2], index);
    for (size_t child; (child = index * 2) <= server_set->active_count; index = child) {
        if (child < server_set->active_count &&
            comes_before(server_set, heap[child + 1], heap[child]))
            child++;
        if (!comes_before(server_set, heap[child], server))
            break;
        heap_put(server_set, heap[child], index);
    }
    heap_put(server_set, server, index);
}

static uint64_t stride(const struct server *server)
{
    return UNIT_STRIDE / MAX(server->weight, 1);
}

static void activate(struct balancer *balancer, struct server *server)
{
    struct server_set *server_set = balancer->server_set;
    // A server that joins gets no credit for the time it was absent. First deadlines are staggered
    // by position in the list.
    if (server->virtual_deadline == 0 ||
        server->virtual_deadline - balancer->virtual_time > stride(server))
        server->virtual_deadline =
            balancer->virtual_time +
            stride(server) / (2 * MAX(server_set->member_count, 1)) * (2 * server->position + 1);
    size_t index = server_set->active_count++;
    server_set->active[index] = server;
    server->is_active = true;
    server_set->weight_sums[index] =
        (index ? server_set->weight_sums[index - 1] : 0) + server->weight;
    heap_put(server_set, server, server_set->active_count);
    reorder(server_set, server);
}

// The first usable member of the best rank, among those that pass `accepts`, which may be NULL.
static struct server *best_member(const struct server_set *server_set,
                                  bool (*accepts)(const struct server *))
{
    struct server *best = NULL;
    for (size_t i = 0; i < server_set->member_count; i++) {
        struct server *server = server_set->members[i];
        if (server->is_usable && (!accepts || accepts(server)) &&
            (!best || server->rank < best->rank))
            best = server;
    }
    return best;
}

void balancer_refresh(struct balancer *balancer)
{
    struct server_set *server_set = balancer->server_set;
    struct server *best = best_member(server_set, NULL);
    server_set->active_count = 0;
    for (size_t i = 0; i < server_set->member_count; i++) {
        server_set->members[i]->heap_index = 0;
        server_set->members[i]->is_active = false;
        server_set->members[i]->backup_credit = 0;
        if (server_set->members[i]->is_chosen)
            best = server_set->members[i];
    }
    if (!best || !best->is_usable)
        return;
    if (server_set->balance == BALANCE_SINGLE ||
        (best->rank >= BACKUP_RANK && server_set->backups_use == BACKUPS_FIRST)) {
        activate(balancer, best);
        return;
    }
    for (size_t i = best->position; i < server_set->member_count; i++)
        if (server_set->members[i]->is_usable && server_set->members[i]->rank == best->rank)
            activate(balancer, server_set->members[i]);
}

static uint64_t mix(uint64_t value, uint64_t seed)
{
    uint8_t bytes[8];
    for (size_t i = 0; i < sizeof(bytes); i++)
        bytes[i] = (uint8_t)(value >> (8 * i));
    return hash_bytes(bytes, sizeof(bytes), seed);
}

static struct server *draw_by_weight(struct balancer *balancer)
{
    const struct server_set *server_set = balancer->server_set;
    size_t low = 0;
    size_t high = server_set->active_count - 1;
    uint64_t draw = mix(balancer->random++, 0) % server_set->weight_sums[high];
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (draw < server_set->weight_sums[middle])
            high = middle;
        else
            low = middle + 1;
    }
    return server_set->active[low];
}

static struct server *best_of_two(struct balancer *balancer)
{
    struct server *one = draw_by_weight(balancer);
    struct server *other = draw_by_weight(balancer);
    if (is_free(one) && (!is_free(other) || compare_loads(one, other) <= 0))
        return one;
    return is_free(other) ? other : balancer->server_set->heap[1];
}

static double rendezvous_score(const struct server *server, uint64_t hash)
{
    uint64_t draw = hash_bytes(server->address_text, strlen(server->address_text), hash);
    return log((double)((draw >> 11) + 1) * 0x1p-53) / server->weight;
}

// The table includes servers that are down or full. A client that hits one of them hashes again, so
// a failure moves no other client. If all probes miss, rendezvous hashing decides.
// Servers with less than `least_percent` of their share count as full.
static struct server *by_hash(const struct server_set *server_set, uint64_t hash,
                              unsigned least_percent)
{
    for (uint64_t i = 0; server_set->maglev && i < HASH_PROBES; i++) {
        struct server *server =
            server_set->members[server_set->maglev[mix(hash, i) % MAGLEV_SLOTS]];
        if (server->heap_index && is_free(server) && share_percent(server) >= least_percent)
            return server;
    }
    struct server *best = NULL;
    double best_score = 0;
    for (size_t i = 0; i < server_set->active_count; i++) {
        struct server *server = server_set->active[i];
        double score = rendezvous_score(server, hash);
        if (is_free(server) && share_percent(server) >= least_percent &&
            (!best || score > best_score)) {
            best = server;
            best_score = score;
        }
    }
    return best;
}

static uint64_t hash_of(const struct server_set *server_set, const struct balance_key *key)
{
    return server_set->balance == BALANCE_HASH_SNI && key->name_hash ? key->name_hash : key->hash;
}

// The caller must reorder the server.
static void end_turn(struct balancer *balancer, struct server *server)
{
    // A server that was skipped for being full or busy must not catch up in a burst.
    if (server->heap_index && (int64_t)(server->virtual_deadline - balancer->virtual_time) > 0)
        balancer->virtual_time = server->virtual_deadline;
    server->virtual_deadline = balancer->virtual_time + stride(server);
}

static bool has_free_warm_server(const struct server_set *server_set)
{
    for (size_t i = 0; i < server_set->active_count; i++)
        if (!server_set->active[i]->withheld_percent && is_free(server_set->active[i]))
            return true;
    return false;
}

static struct server *next_in_turn(struct balancer *balancer)
{
    const struct server_set *server_set = balancer->server_set;
    return server_set->balance == BALANCE_RANDOM ? best_of_two(balancer) : server_set->heap[1];
}

static bool takes_turn(struct server *server)
{
    server->slow_start_credit += share_percent(server);
    if (server->slow_start_credit < 100)
        return false;
    server->slow_start_credit -= 100;
    return true;
}

// A server in slow start takes only a part of its turns. A warm server must be free.
static struct server *skip_turns(struct balancer *balancer, struct server *server)
{
    struct server *skipped = NULL;
    for (; !takes_turn(server); server = next_in_turn(balancer)) {
        end_turn(balancer, server);
        server->is_avoided = true;
        reorder(balancer->server_set, server);
        server->next_skipped = skipped;
        skipped = server;
    }
    for (; skipped; skipped = skipped->next_skipped) {
        skipped->is_avoided = false;
        reorder(balancer->server_set, skipped);
    }
    return server;
}

static struct server *choose_active(struct balancer *balancer, const struct balance_key *key)
{
    const struct server_set *server_set = balancer->server_set;
    if (!is_free(server_set->heap[1]))
        return NULL;
    bool hashes = server_set->balance >= BALANCE_HASH_CLIENT;
    uint64_t hash = hash_of(server_set, key);
    struct server *server = hashes ? by_hash(server_set, hash, 0) : next_in_turn(balancer);
    if (!server->withheld_percent || !has_free_warm_server(server_set))
        return server;
    if (!hashes)
        return skip_turns(balancer, server);
    // Each client moves at a fixed percentage. That is the same for every server, so the client
    // moves only once even if several servers return together.
    return by_hash(server_set, hash, 1 + (unsigned)(mix(hash, HASH_PROBES) % 100));
}

static bool is_better_backup(const struct server_set *server_set, const struct server *one,
                             const struct server *other, uint64_t hash)
{
    if (server_set->balance >= BALANCE_HASH_CLIENT)
        return rendezvous_score(one, hash) > rendezvous_score(other, hash);
    if (server_set->balance == BALANCE_FIRST)
        return false;
    int64_t order = server_set->balance == BALANCE_ROUND_ROBIN ? 0 : compare_loads(one, other);
    return order ? order < 0 : one->backup_credit > other->backup_credit;
}

// Chooses among the free backups of one rank. They are not active, so they are not in the heap.
// A hashed client gets the same backup as it would if they were.
static struct server *balance_backups(const struct server_set *server_set, unsigned rank,
                                      const struct balance_key *key)
{
    struct server *best = NULL;
    int64_t total_weight = 0;
    for (size_t i = 0; i < server_set->member_count; i++) {
        struct server *server = server_set->members[i];
        if (server->rank != rank || !server->is_usable || !is_free(server))
            continue;
        server->backup_credit += server->weight;
        total_weight += server->weight;
        if (!best || is_better_backup(server_set, server, best, hash_of(server_set, key)))
            best = server;
    }
    if (best)
        best->backup_credit -= total_weight;
    return best;
}

static void mark_tried(struct server_set *server_set, const struct balance_key *key,
                       bool is_avoided)
{
    for (size_t i = 0; i < MAX_TRIED_SERVERS && key->tried[i]; i++) {
        key->tried[i]->is_avoided = is_avoided;
        reorder(server_set, key->tried[i]);
    }
    for (size_t i = 0; key->avoids_no_route && i < server_set->member_count; i++) {
        struct server *server = server_set->members[i];
        // Another worker may clear `has_no_route` between marking and unmarking.
        if (is_avoided ? server->has_no_route : server->is_avoided) {
            server->is_avoided = is_avoided;
            reorder(server_set, server);
        }
    }
}

static struct server *choose_untried(struct balancer *balancer, const struct balance_key *key)
{
    struct server_set *server_set = balancer->server_set;
    mark_tried(server_set, key, true);
    struct server *server = choose_active(balancer, key);
    if (!server && !server_set->keeps_rank) {
        server = best_member(server_set, is_free);
        if (server && server->rank >= BACKUP_RANK && server_set->backups_use == BACKUPS_ALL)
            server = balance_backups(server_set, server->rank, key);
    }
    mark_tried(server_set, key, false);
    return server;
}

static bool has_server_with_route(const struct server_set *server_set)
{
    for (size_t i = 0; i < server_set->member_count; i++) {
        const struct server *server = server_set->members[i];
        if (!server->has_no_route &&
            (server_set->keeps_rank ? server->is_active : server->is_usable))
            return true;
    }
    return false;
}

static bool is_backup(const struct server *server)
{
    return server->rank >= BACKUP_RANK;
}

// For `backups when=full`. The last attempt may repeat a server that this connection has tried.
static struct server *choose_overflow(struct server_set *server_set, const struct balance_key *key)
{
    struct server *first = best_member(server_set, is_backup);
    if (!first || first->is_active)
        return NULL;
    struct balance_key attempts[] = {*key, *key};
    attempts[1].tried[0] = NULL;
    struct server *server = NULL;
    for (size_t i = 0; i < ARRAY_LENGTH(attempts) && !server; i++) {
        mark_tried(server_set, &attempts[i], true);
        if (server_set->backups_use == BACKUPS_ALL)
            server = balance_backups(server_set, first->rank, key);
        else if (is_free(first))
            server = first;
        mark_tried(server_set, &attempts[i], false);
    }
    return server;
}

struct server *balancer_choose(struct balancer *balancer, const struct balance_key *key)
{
    struct server_set *server_set = balancer->server_set;
    if (server_set->active_count == 0)
        return NULL;
    struct server *server = balance_key_is_retry(key) ? choose_untried(balancer, key) : NULL;
    if (!server && key->avoids_no_route && has_server_with_route(server_set)) {
        // Retrying a server, or waiting for a full one, is better than one with no route.
        struct balance_key any_with_route = *key;
        any_with_route.tried[0] = NULL;
        server = choose_untried(balancer, &any_with_route);
    } else if (!server) {
        server = choose_active(balancer, key);
    }
    if (!server && server_set->backups_when == BACKUPS_WHEN_FULL && is_full(server_set->heap[1]))
        server = choose_overflow(server_set, key);
    if (!server)
        return NULL;
    end_turn(balancer, server);
    balancer_count(balancer, server);
    return server;
}

void balancer_count(struct balancer *balancer, struct server *server)
{
    server->connections++;
    reorder(balancer->server_set, server);
}

void balancer_release(struct balancer *balancer, struct server *server)
{
    server->connections--;
    reorder(balancer->server_set, server);
}
