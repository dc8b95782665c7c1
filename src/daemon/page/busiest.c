#include "daemon/page/busiest.h"

#include <string.h>

#define MAX_LISTED 20

struct ranking {
    struct ranked {
        const struct client_total *total;
        uint64_t moved;
    } items[MAX_LISTED + 1]; // the last one only takes what drops out
    size_t count;
};

static int compare_addresses(const void *one, const void *other)
{
    const struct endpoint *first = &((const struct client_total *)one)->client;
    const struct endpoint *second = &((const struct client_total *)other)->client;
    int order = first->family - second->family;
    return order ? order : memcmp(first->ip, second->ip, sizeof(first->ip));
}

static uint64_t bytes_of(const struct client_total *total)
{
    return total->bytes[SIDE_CLIENT] + total->bytes[SIDE_SERVER];
}

static uint64_t moved_since(const struct busiest *last, const struct client_total *total)
{
    if (!last->taken_at)
        return 0;
    const struct client_total *before = NULL;
    if (last->totals.count)
        before = bsearch(total, last->totals.clients, last->totals.count, sizeof(*total),
                         compare_addresses);
    return bytes_of(total) - MIN(before ? bytes_of(before) : 0, bytes_of(total));
}

// Of two that moved as much, the one that came first stays ahead.
static void rank(struct ranking *ranking, struct ranked item)
{
    size_t at = ranking->count;
    for (; at > 0 && ranking->items[at - 1].moved < item.moved; at--)
        ranking->items[at] = ranking->items[at - 1];
    ranking->items[at] = item;
    ranking->count = MIN(ranking->count + 1, MAX_LISTED);
}

static json_t *describe(const struct ranked *item, double seconds)
{
    const struct client_total *total = item->total;
    json_t *out =
        json_with(json_object(), "client", json_text(endpoint_ip_text(&total->client).text));
    out = json_with(out, "connections", json_count(total->open));
    out = json_with(out, "total_connections", json_count(total->open + total->ended));
    out = json_with(out, "bytes", json_count(bytes_of(total)));
    return json_with(out, "bytes_per_second",
                     json_count((uint64_t)((double)item->moved / seconds)));
}

json_t *busiest_describe(struct busiest *busiest, struct proxy *proxy)
{
    struct client_totals totals;
    if (client_totals_collect(proxy, &(struct filter){0}, &totals) < 0)
        return NULL;
    struct ranking ranking = {0};
    for (size_t i = 0; i < totals.count; i++)
        rank(&ranking,
             (struct ranked){&totals.clients[i], moved_since(busiest, &totals.clients[i])});
    nanoseconds now = clock_now();
    double seconds = to_seconds(MAX(now - busiest->taken_at, MILLISECOND));
    json_t *out = json_array();
    for (size_t i = 0; i < ranking.count; i++)
        out = json_appended(out, describe(&ranking.items[i], seconds));
    if (totals.count)
        qsort(totals.clients, totals.count, sizeof(*totals.clients), compare_addresses);
    busiest_free(busiest);
    *busiest = (struct busiest){totals, now};
    return out;
}

void busiest_free(struct busiest *busiest)
{
    free(busiest->totals.clients);
    *busiest = (struct busiest){0};
}
