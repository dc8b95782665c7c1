// One heap orders the active servers for round robin, least connections and `first`. Random and
// hash look elsewhere, and come back to it only to learn whether anything is free.
//
// Round robin is earliest deadline first: each choice moves a server's turn on by the inverse of
// its weight, which interleaves heavy and light servers evenly.
#include "spliced/upstream/balancer.h"

#include <math.h>

#include "spliced/base/map.h"
#include "spliced/upstream/maglev.h"

#define ROUND ((uint64_t)1 << 40) // a turn of weight 1; turns wrap round
#define HASH_PROBES 16

struct wish wish_of(const struct endpoint *client, struct bytes name)
{
    return (struct wish){.hash = hash_bytes(client->ip, sizeof(client->ip), 0),
                         .name_hash = name.length ? hash_bytes(name.data, name.length, 0) : 0};
}

struct lineup *lineup_new(size_t most_members, size_t source_count)
{
    struct lineup *lineup = calloc(1, sizeof(*lineup));
    if (!lineup)
        return NULL;
    size_t room = most_members + 1;
    lineup->members = (struct server **)calloc(3 * room, sizeof(struct server *));
    lineup->weight_sums = calloc(room, sizeof(uint64_t));
    lineup->sources = calloc(source_count + 1, sizeof(struct endpoint));
    if (!lineup->members || !lineup->weight_sums || !lineup->sources) {
        lineup_free(lineup);
        return NULL;
    }
    lineup->active = lineup->members + room;
    lineup->heap = lineup->active + room;
    lineup->source_count = source_count;
    return lineup;
}

void lineup_free(struct lineup *lineup)
{
    if (!lineup)
        return;
    for (size_t i = 0; i < lineup->member_count; i++)
        lineup->members[i]->entry.wanted--;
    free((void *)lineup->members);
    free(lineup->weight_sums);
    free(lineup->sources);
    free(lineup->maglev);
    free(lineup);
}

static bool is_full(const struct server *server)
{
    return server->max_connections && server->connections >= server->max_connections;
}

static bool is_free(const struct server *server)
{
    return !is_full(server) && !server->is_avoided;
}

// Below 0 if `one` has fewer connections for its weight.
static int64_t compare_loads(const struct server *one, const struct server *other)
{
    return (int64_t)one->connections * other->weight - (int64_t)other->connections * one->weight;
}

static bool comes_before(const struct lineup *lineup, const struct server *one,
                         const struct server *other)
{
    if (is_free(one) != is_free(other))
        return is_free(one);
    int64_t order = 0;
    if (lineup->balance == BALANCE_LEAST_CONNECTIONS)
        order = compare_loads(one, other);
    if (order == 0 && lineup->balance != BALANCE_FIRST)
        order = (int64_t)(one->turn - other->turn);
    return order ? order < 0 : one->position < other->position;
}

static void place(struct lineup *lineup, struct server *server, size_t slot)
{
    lineup->heap[slot] = server;
    server->heap_slot = slot;
}

// Moves a server whose standing has changed to where it belongs.
static void reorder(struct lineup *lineup, struct server *server)
{
    struct server **heap = lineup->heap;
    size_t slot = server->heap_slot;
    if (slot == 0)
        return;
    for (; slot > 1 && comes_before(lineup, server, heap[slot / 2]); slot /= 2)
        place(lineup, heap[slot / 2], slot);
    for (size_t child; (child = slot * 2) <= lineup->active_count; slot = child) {
        if (child < lineup->active_count && comes_before(lineup, heap[child + 1], heap[child]))
            child++;
        if (!comes_before(lineup, heap[child], server))
            break;
        place(lineup, heap[child], slot);
    }
    place(lineup, server, slot);
}

static uint64_t turn_length(const struct server *server)
{
    return ROUND / MAX(server->weight, 1);
}

static void activate(struct balancer *balancer, struct server *server)
{
    struct lineup *lineup = balancer->lineup;
    // A newcomer is owed no missed turns. Its place in the round follows its place in the list.
    if (server->turn == 0 || server->turn - balancer->clock > turn_length(server))
        server->turn = balancer->clock + turn_length(server) / (2 * MAX(lineup->member_count, 1)) *
                                             (2 * server->position + 1);
    size_t index = lineup->active_count++;
    lineup->active[index] = server;
    server->is_active = true;
    lineup->weight_sums[index] = (index ? lineup->weight_sums[index - 1] : 0) + server->weight;
    place(lineup, server, lineup->active_count);
    reorder(lineup, server);
}

// The first usable member of the best rank that `accepts`, which may be NULL, takes.
static struct server *best_member(const struct lineup *lineup,
                                  bool (*accepts)(const struct server *))
{
    struct server *best = NULL;
    for (size_t i = 0; i < lineup->member_count; i++) {
        struct server *server = lineup->members[i];
        if (server->is_usable && (!accepts || accepts(server)) &&
            (!best || server->rank < best->rank))
            best = server;
    }
    return best;
}

void balancer_refresh(struct balancer *balancer)
{
    struct lineup *lineup = balancer->lineup;
    struct server *best = best_member(lineup, NULL);
    lineup->active_count = 0;
    for (size_t i = 0; i < lineup->member_count; i++) {
        lineup->members[i]->heap_slot = 0;
        lineup->members[i]->is_active = false;
        if (lineup->members[i]->is_chosen)
            best = lineup->members[i];
    }
    if (!best || !best->is_usable)
        return;
    if (lineup->balance == BALANCE_SINGLE || best->rank >= BACKUP_RANK) {
        activate(balancer, best);
        return;
    }
    for (size_t i = best->position; i < lineup->member_count; i++)
        if (lineup->members[i]->is_usable && lineup->members[i]->rank == best->rank)
            activate(balancer, lineup->members[i]);
}

static uint64_t stir(uint64_t value, uint64_t seed)
{
    uint8_t bytes[8];
    for (size_t i = 0; i < sizeof(bytes); i++)
        bytes[i] = (uint8_t)(value >> (8 * i));
    return hash_bytes(bytes, sizeof(bytes), seed);
}

static struct server *draw_by_weight(struct balancer *balancer)
{
    const struct lineup *lineup = balancer->lineup;
    size_t low = 0;
    size_t high = lineup->active_count - 1;
    uint64_t lot = stir(balancer->random++, 0) % lineup->weight_sums[high];
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (lot < lineup->weight_sums[middle])
            high = middle;
        else
            low = middle + 1;
    }
    return lineup->active[low];
}

static struct server *best_of_two(struct balancer *balancer)
{
    struct server *one = draw_by_weight(balancer);
    struct server *other = draw_by_weight(balancer);
    if (is_free(one) && (!is_free(other) || compare_loads(one, other) <= 0))
        return one;
    return is_free(other) ? other : balancer->lineup->heap[1];
}

// The table holds servers whatever their health, and a client of one that cannot serve hashes
// again. So a failure moves no other client. When few can serve, rendezvous hashing decides.
static struct server *by_hash(const struct lineup *lineup, uint64_t hash)
{
    for (uint64_t i = 0; lineup->maglev && i < HASH_PROBES; i++) {
        struct server *server = lineup->members[lineup->maglev[stir(hash, i) % MAGLEV_SLOTS]];
        if (server->heap_slot && is_free(server))
            return server;
    }
    struct server *best = NULL;
    double best_score = 0;
    for (size_t i = 0; i < lineup->active_count; i++) {
        struct server *server = lineup->active[i];
        uint64_t lot = hash_bytes(server->address_text, strlen(server->address_text), hash);
        double score = log((double)((lot >> 11) + 1) * 0x1p-53) / server->weight;
        if (is_free(server) && (!best || score > best_score)) {
            best = server;
            best_score = score;
        }
    }
    return best;
}

static struct server *choose_active(struct balancer *balancer, const struct wish *wish)
{
    const struct lineup *lineup = balancer->lineup;
    if (!is_free(lineup->heap[1]))
        return NULL;
    if (lineup->balance == BALANCE_RANDOM)
        return best_of_two(balancer);
    if (lineup->balance == BALANCE_HASH_SNI && wish->name_hash)
        return by_hash(lineup, wish->name_hash);
    return lineup->balance >= BALANCE_HASH_CLIENT ? by_hash(lineup, wish->hash) : lineup->heap[1];
}

static void mark_tried(struct lineup *lineup, const struct wish *wish, bool is_avoided)
{
    for (size_t i = 0; i < REMEMBERED_ATTEMPTS && wish->tried[i]; i++) {
        wish->tried[i]->is_avoided = is_avoided;
        reorder(lineup, wish->tried[i]);
    }
    for (size_t i = 0; wish->avoids_no_route && i < lineup->member_count; i++) {
        struct server *server = lineup->members[i];
        // Another worker may clear the flag between the marking and its undoing.
        if (is_avoided ? server->has_no_route : server->is_avoided) {
            server->is_avoided = is_avoided;
            reorder(lineup, server);
        }
    }
}

static struct server *choose_untried(struct balancer *balancer, const struct wish *wish)
{
    struct lineup *lineup = balancer->lineup;
    mark_tried(lineup, wish, true);
    struct server *server = choose_active(balancer, wish);
    if (!server && !lineup->keeps_rank)
        server = best_member(lineup, is_free);
    mark_tried(lineup, wish, false);
    return server;
}

static bool has_server_with_route(const struct lineup *lineup)
{
    for (size_t i = 0; i < lineup->member_count; i++) {
        const struct server *server = lineup->members[i];
        if (!server->has_no_route && (lineup->keeps_rank ? server->is_active : server->is_usable))
            return true;
    }
    return false;
}

struct server *balancer_choose(struct balancer *balancer, const struct wish *wish)
{
    struct lineup *lineup = balancer->lineup;
    if (lineup->active_count == 0)
        return NULL;
    struct server *server = wish_is_retry(wish) ? choose_untried(balancer, wish) : NULL;
    if (!server && wish->avoids_no_route && has_server_with_route(lineup)) {
        // A server that was tried, or a wait for a full one, is better than one with no route.
        struct wish any_with_route = *wish;
        any_with_route.tried[0] = NULL;
        server = choose_untried(balancer, &any_with_route);
    } else if (!server) {
        server = choose_active(balancer, wish);
    }
    if (!server)
        return NULL;
    // A server that was passed over, for being full or busy, must not catch up in a burst.
    if (server->heap_slot && (int64_t)(server->turn - balancer->clock) > 0)
        balancer->clock = server->turn;
    server->turn = balancer->clock + turn_length(server);
    balancer_count(balancer, server);
    return server;
}

void balancer_count(struct balancer *balancer, struct server *server)
{
    server->connections++;
    reorder(balancer->lineup, server);
}

void balancer_release(struct balancer *balancer, struct server *server)
{
    server->connections--;
    reorder(balancer->lineup, server);
}
