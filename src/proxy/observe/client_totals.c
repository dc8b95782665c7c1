#include "spliced/proxy/observe/client_totals.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

#include "spliced/base/map.h"
#include "spliced/proxy/observe/connection_scan.h"
#include "spliced/proxy/observe/ended_clients.h"
#include "spliced/proxy/proxy.h"

#define ACTIVE_TIME MINUTE

struct worker_clients {
    // Workers go on during a collection, so a connection may be seen open and then end. While one
    // is under way, this lists the ends of the connections that it may have seen.
    struct ended_ids {
        uint64_t *ids;
        size_t count, capacity;
        uint64_t last_id;
    } meanwhile;
    struct ended_clients ended;
};

struct open_connection {
    uint64_t id;
    struct client_total total;
};

// Only one thread at a time uses it: the main thread waits for each call to a worker.
struct collection {
    const struct filter *filter;
    struct client_route wanted; // the filter's names; 0 for any
    uint64_t last_id;
    struct text open, ended_ids, totals; // arrays of open_connection, uint64_t and client_total
    bool counts_ended, has_failed;
};

struct worker_clients *worker_clients_new(void)
{
    struct worker_clients *clients = calloc(1, sizeof(*clients));
    if (clients && getrandom(&clients->ended.seed, sizeof(uint64_t), GRND_NONBLOCK) < 0)
        clients->ended.seed = (uint64_t)clock_now();
    return clients;
}

// 0 only for NULL.
static uint32_t hash_name(const char *name)
{
    return name ? (uint32_t)hash_bytes(name, strlen(name), 0) | 1 : 0;
}

static struct client_route route_of(const struct connection *connection)
{
    struct client_route route = {
        .family = connection->client.family,
        .transport = (uint16_t)connection_transport(connection),
        .listener = hash_name(listener_settings_name(connection->settings)),
        .upstream = hash_name(connection_upstream_name(connection)),
    };
    memcpy(route.ip, connection->client.ip, sizeof(route.ip));
    const struct server *server = connection->server;
    if (!server)
        return route;
    route.server[0] = hash_name(server->name);
    route.server[1] = hash_name(server->address_text);
    // The dial to such a server has already looked up the local port.
    if (server->shift.is_set)
        route.server[2] = hash_name(server_address_text_for(server, connection->local.port).text);
    return route;
}

void client_totals_note_close(struct connection *connection)
{
    struct worker_clients *clients = connection->worker->clients;
    struct traffic_view view = connection_view(connection, 0);
    struct client_route route = route_of(connection);
    uint64_t bytes[] = {view.directions[0].delivered, view.directions[1].delivered};
    ended_clients_add(&clients->ended, &route, bytes, clock_now());
    struct ended_ids *meanwhile = &clients->meanwhile;
    if (meanwhile->count < meanwhile->capacity && connection->id <= meanwhile->last_id)
        meanwhile->ids[meanwhile->count++] = connection->id;
}

static void start_on_worker(struct worker *worker, void *argument)
{
    struct collection *collection = argument;
    size_t capacity = (size_t)worker->accepting.connections + 1;
    uint64_t *ids = calloc(capacity, sizeof(*ids));
    collection->has_failed |= !ids;
    worker->clients->meanwhile = (struct ended_ids){
        .ids = ids, .capacity = ids ? capacity : 0, .last_id = collection->last_id};
}

static void add_open(struct connection *connection, void *argument)
{
    struct collection *collection = argument;
    if (connection->id > collection->last_id)
        return;
    struct traffic_view view = connection_view(connection, 0);
    nanoseconds now = clock_now();
    struct open_connection open = {.id = connection->id};
    open.total = (struct client_total){
        .client = connection->client,
        .open = 1,
        .bytes = {view.directions[0].delivered, view.directions[1].delivered},
        .idle = MIN(connection_idle(connection, &view.directions[0], now),
                    connection_idle(connection, &view.directions[1], now)),
    };
    open.total.client.port = 0;
    text_add_bytes(&collection->open, &open, sizeof(open));
}

static bool route_matches(const struct collection *collection, const struct client_route *route)
{
    const struct filter *filter = collection->filter;
    const struct client_route *wanted = &collection->wanted;
    uint32_t server = wanted->server[0];
    return (!filter->has_transport || filter->transport == route->transport) &&
           (!wanted->listener || wanted->listener == route->listener) &&
           (!wanted->upstream || wanted->upstream == route->upstream) &&
           (!server || server == route->server[0] || server == route->server[1] ||
            server == route->server[2]);
}

static void add_ended(struct collection *collection, const struct ended_client *entry,
                      nanoseconds now)
{
    if (entry->connections == 0 || !route_matches(collection, &entry->route))
        return;
    struct client_total total = {
        .client.family = (uint8_t)entry->route.family,
        .ended = entry->connections,
        .bytes = {entry->bytes[0], entry->bytes[1]},
        .idle = now - entry->ended_at,
    };
    memcpy(total.client.ip, entry->route.ip, sizeof(total.client.ip));
    const struct filter *filter = collection->filter;
    if (!filter->has_client || cidr_contains(&filter->client, &total.client))
        text_add_bytes(&collection->totals, &total, sizeof(total));
}

static void finish_on_worker(struct worker *worker, void *argument)
{
    struct collection *collection = argument;
    struct worker_clients *clients = worker->clients;
    nanoseconds now = clock_now();
    for (size_t set = 0; collection->counts_ended && set < ENDED_CLIENTS_SETS; set++)
        for (size_t way = 0; way < ENDED_CLIENTS_WAYS; way++)
            add_ended(collection, &clients->ended.sets[set][way], now);
    if (clients->meanwhile.count)
        text_add_bytes(&collection->ended_ids, clients->meanwhile.ids,
                       clients->meanwhile.count * sizeof(uint64_t));
    free(clients->meanwhile.ids);
    clients->meanwhile = (struct ended_ids){0};
}

static int compare_counts(uint64_t one, uint64_t other)
{
    return (one > other) - (one < other);
}

static int compare_ids(const void *one, const void *other)
{
    return compare_counts(*(const uint64_t *)one, *(const uint64_t *)other);
}

static void add_still_open(struct collection *collection)
{
    void *ids = collection->ended_ids.data;
    size_t id_count = collection->ended_ids.length / sizeof(uint64_t);
    if (id_count)
        qsort(ids, id_count, sizeof(uint64_t), compare_ids);
    const struct open_connection *open = (const void *)collection->open.data;
    for (size_t i = 0; i < collection->open.length / sizeof(*open); i++)
        if (!id_count || !bsearch(&open[i].id, ids, id_count, sizeof(uint64_t), compare_ids))
            text_add_bytes(&collection->totals, &open[i].total, sizeof(open[i].total));
}

static int compare_addresses(const void *one, const void *other)
{
    const struct endpoint *first = &((const struct client_total *)one)->client;
    const struct endpoint *second = &((const struct client_total *)other)->client;
    int order = compare_counts(first->family, second->family);
    return order ? order : memcmp(first->ip, second->ip, sizeof(first->ip));
}

static int compare_activity(const void *one, const void *other)
{
    const struct client_total *first = one;
    const struct client_total *second = other;
    int order = compare_counts(first->idle > ACTIVE_TIME, second->idle > ACTIVE_TIME);
    if (order == 0)
        order =
            compare_counts(second->bytes[0] + second->bytes[1], first->bytes[0] + first->bytes[1]);
    return order ? order : compare_addresses(one, other);
}

// Leaves one total for each address, in the final order. Returns how many that is.
static size_t merge(struct client_total *totals, size_t count)
{
    if (count == 0)
        return 0;
    qsort(totals, count, sizeof(*totals), compare_addresses);
    struct client_total *last = totals;
    for (const struct client_total *next = totals + 1; next < totals + count; next++) {
        if (compare_addresses(last, next) != 0) {
            *++last = *next;
            continue;
        }
        last->open += next->open;
        last->ended += next->ended;
        last->bytes[0] += next->bytes[0];
        last->bytes[1] += next->bytes[1];
        last->idle = MIN(last->idle, next->idle);
    }
    count = (size_t)(last - totals) + 1;
    qsort(totals, count, sizeof(*totals), compare_activity);
    return count;
}

int client_totals_collect(struct proxy *proxy, const struct filter *filter,
                          struct client_totals *totals)
{
    struct collection collection = {
        .filter = filter,
        .wanted = {.listener = hash_name(filter->listener),
                   .upstream = hash_name(filter->upstream),
                   .server = {hash_name(filter->server)}},
        .last_id = proxy->last_connection_id,
        .counts_ended = !filter->id && !filter->sni.text[0] && !filter->client_port &&
                        !filter->source_port && !filter->idle && !filter->moved_within,
    };
    for (unsigned i = 0; i < proxy->worker_count; i++)
        worker_call(proxy->workers[i], start_on_worker, &collection);
    connection_scan_apply(proxy, filter, add_open, &collection);
    for (unsigned i = 0; i < proxy->worker_count; i++)
        worker_call(proxy->workers[i], finish_on_worker, &collection);
    add_still_open(&collection);
    bool has_failed = collection.has_failed || collection.open.failed ||
                      collection.ended_ids.failed || collection.totals.failed;
    text_free(&collection.open);
    text_free(&collection.ended_ids);
    if (has_failed)
        text_free(&collection.totals);
    struct client_total *clients = (void *)collection.totals.data;
    *totals = (struct client_totals){
        .clients = clients,
        .count = merge(clients, collection.totals.length / sizeof(*clients)),
        .counts_ended = collection.counts_ended,
    };
    return has_failed ? -ENOMEM : 0;
}
