#include "spliced/proxy/observe/ended_clients.h"

#include <string.h>

#include "spliced/base/map.h"

// In bytes. It keeps a client that only connects, but does so very often.
#define CONNECTION_WEIGHT 256

static uint64_t weight_at(const struct ended_client *entry, nanoseconds now)
{
    nanoseconds halvings = now / MINUTE - entry->ended_at / MINUTE;
    return halvings < 64 ? entry->weight >> halvings : 0;
}

static struct ended_client *find_or_replace(struct ended_client *set,
                                            const struct client_route *route, nanoseconds now)
{
    struct ended_client *lightest = set;
    for (struct ended_client *entry = set; entry < set + ENDED_CLIENTS_WAYS; entry++) {
        if (entry->connections == 0) {
            lightest = entry;
            break;
        }
        if (memcmp(&entry->route, route, sizeof(*route)) == 0)
            return entry;
        if (weight_at(entry, now) < weight_at(lightest, now))
            lightest = entry;
    }
    // The newcomer inherits the weight but not the counts, as in the Space-Saving algorithm.
    // Otherwise it would always be the next to go, however often it came back.
    *lightest =
        (struct ended_client){.route = *route, .ended_at = now, .weight = weight_at(lightest, now)};
    return lightest;
}

void ended_clients_add(struct ended_clients *table, const struct client_route *route,
                       const uint64_t bytes[2], nanoseconds now)
{
    uint64_t hash = hash_bytes(route, sizeof(*route), table->seed);
    struct ended_client *entry =
        find_or_replace(table->sets[hash % ENDED_CLIENTS_SETS], route, now);
    entry->weight = weight_at(entry, now) + CONNECTION_WEIGHT + bytes[0] + bytes[1];
    entry->ended_at = now;
    entry->connections++;
    entry->bytes[0] += bytes[0];
    entry->bytes[1] += bytes[1];
}
