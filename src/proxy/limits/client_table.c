// The rate is kept as one time: when the client will have paid off the connections that it has
// made. It may run up to a second ahead of the clock.
#include "spliced/proxy/limits/client_table.h"

#include <sys/random.h>

#include "spliced/base/map.h"

struct client_key {
    uint8_t ip[16];
};

struct client_entry {
    struct client_entry *next;
    struct list idle; // linked while it has nothing open
    struct client_key key;
    unsigned open;
    nanoseconds paid_off_at;
};

void client_table_init(struct client_table *table)
{
    *table = (struct client_table){.lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&table->idle);
}

static struct client_key key_of(const struct endpoint *client)
{
    struct client_key key = {0};
    memcpy(key.ip, client->ip, client->family == AF_INET6 ? 8 : 16);
    return key;
}

// The link that points to the entry, or to where it would go.
static struct client_entry **link_for(const struct client_table *table, struct client_key key)
{
    struct client_entry **link =
        &table->buckets[hash_bytes(&key, sizeof(key), table->seed) % table->bucket_count];
    while (*link && memcmp(&(*link)->key, &key, sizeof(key)) != 0)
        link = &(*link)->next;
    return link;
}

static void grow(struct client_table *table)
{
    struct client_entry **old = table->buckets;
    size_t old_count = table->bucket_count;
    size_t count = MAX(old_count * 2, 64);
    struct client_entry **buckets = (struct client_entry **)calloc(count, sizeof(void *));
    if (!buckets)
        return;
    table->buckets = buckets;
    table->bucket_count = count;
    // Clients choose their addresses, and must not be able to choose their buckets.
    if (getrandom(&table->seed, sizeof(table->seed), GRND_NONBLOCK) < 0)
        table->seed = (uint64_t)clock_now();
    for (size_t i = 0; i < old_count; i++) {
        for (struct client_entry *entry = old[i], *next; entry; entry = next) {
            next = entry->next;
            entry->next = NULL;
            *link_for(table, entry->key) = entry;
        }
    }
    free((void *)old);
}

static void forget_idle(struct client_table *table, nanoseconds now)
{
    // A few at a time keeps pace with arrivals, and never holds the lock for long.
    for (int i = 0; i < 4 && table->idle_count; i++) {
        struct client_entry *entry = CONTAINER_OF(table->idle.next, struct client_entry, idle);
        if (entry->paid_off_at > now && table->idle_count <= CLIENT_TABLE_MAX_IDLE)
            return;
        table->forgotten_until = MAX(table->forgotten_until, MIN(entry->paid_off_at, now));
        *link_for(table, entry->key) = entry->next;
        list_remove(&entry->idle);
        table->idle_count--;
        table->count--;
        free(entry);
    }
}

static enum close_reason enter(struct client_table *table, struct client_key key,
                               struct client_limits limits, nanoseconds now)
{
    if (table->count >= table->bucket_count)
        grow(table);
    if (!table->buckets)
        return CLOSE_NO_RESOURCES;
    struct client_entry **link = link_for(table, key);
    if (!*link) {
        if (!(*link = calloc(1, sizeof(**link))))
            return CLOSE_NO_RESOURCES;
        (*link)->key = key;
        (*link)->paid_off_at = MIN(table->forgotten_until, now);
        table->count++;
    }
    struct client_entry *entry = *link;
    nanoseconds paid_off_at =
        MAX(entry->paid_off_at, now - limits.waited) + (limits.rate ? SECOND / limits.rate : 0);
    if (limits.connections && entry->open >= limits.connections)
        return CLOSE_CLIENT_LIMIT;
    if (paid_off_at > now + SECOND)
        return CLOSE_RATE_LIMIT;
    entry->paid_off_at = paid_off_at;
    entry->open++;
    table->idle_count -= list_is_linked(&entry->idle);
    list_remove(&entry->idle);
    return CLOSE_NONE;
}

enum close_reason client_table_enter(struct client_table *table, const struct endpoint *client,
                                     struct client_limits limits, nanoseconds now)
{
    pthread_mutex_lock(&table->lock);
    enum close_reason refusal = enter(table, key_of(client), limits, now);
    pthread_mutex_unlock(&table->lock);
    return refusal;
}

void client_table_leave(struct client_table *table, const struct endpoint *client, nanoseconds now)
{
    pthread_mutex_lock(&table->lock);
    struct client_entry *entry = *link_for(table, key_of(client));
    if (entry && --entry->open == 0) {
        list_append(&table->idle, &entry->idle);
        table->idle_count++;
    }
    forget_idle(table, now);
    pthread_mutex_unlock(&table->lock);
}

void client_table_free(struct client_table *table)
{
    while (table->idle_count)
        forget_idle(table, DURATION_OFF);
    free((void *)table->buckets);
    pthread_mutex_destroy(&table->lock);
}
