// The registry of listeners. A listener keeps its counters and its client table across reloads.
#include "spliced/proxy/listen/listener.h"

#include "spliced/proxy/observe/totals.h"
#include "spliced/proxy/proxy.h"
#include "spliced/proxy/recent/tail_store.h"

const nanoseconds connect_bucket_bounds[CONNECT_BUCKET_COUNT] = {
    100 * MICROSECOND, 250 * MICROSECOND, 500 * MICROSECOND, MILLISECOND,       2500 * MICROSECOND,
    10 * MILLISECOND,  25 * MILLISECOND,  100 * MILLISECOND, 250 * MILLISECOND, SECOND,
    5 * SECOND,        DURATION_OFF,
};

void listener_count_connect(struct listener_counts *counts, nanoseconds time)
{
    size_t bucket = 0;
    while (time > connect_bucket_bounds[bucket])
        bucket++;
    counter_add(&counts->connects[bucket], 1);
    counter_add(&counts->connect_nanoseconds, (uint64_t)time);
}

static void destroy_listener(struct registry_entry *entry)
{
    struct listener *listener = CONTAINER_OF(entry, struct listener, entry);
    struct listener_totals totals = listener_totals(listener);
    // Keep the listener's bytes in the proxy's totals, so that those never go down.
    for (size_t path = 0; path < PATH_COUNT; path++)
        listener->proxy->retired_bytes[path] +=
            totals.bytes[SIDE_CLIENT][path] + totals.bytes[SIDE_SERVER][path];
    client_table_free(&listener->clients);
    tail_store_close(listener->tails);
    free(listener);
}

void listener_registry_init(struct registry *listeners)
{
    registry_init(listeners, destroy_listener);
}

struct listener *listener_get(struct proxy *proxy, const char *name)
{
    struct registry_entry *entry = registry_find(&proxy->listeners, name);
    if (entry)
        return CONTAINER_OF(entry, struct listener, entry);
    size_t size = sizeof(struct listener) + proxy->worker_count * sizeof(struct listener_counts);
    struct listener *listener =
        allocate_aligned(size + proxy->worker_count * sizeof(struct unanswered_sessions));
    if (!listener)
        return NULL;
    listener->proxy = proxy;
    listener->unanswered = (void *)((char *)listener + size);
    client_table_init(&listener->clients);
    list_init(&listener->pending_handshakes);
    return registry_add(&proxy->listeners, &listener->entry, name) < 0 ? NULL : listener;
}
