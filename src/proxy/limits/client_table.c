// The rate limit needs one time for each client (the generic cell rate algorithm). Each connection
// moves `rate_used_until` forward by 1/rate seconds. A connection is refused if that would put the
// time more than a second ahead of the clock.
#include "spliced/proxy/limits/client_table.h"

#include "spliced/base/map.h"

struct client_key {
    uint8_t ip[16];
};

struct client_entry {
    struct hash_node node;
    struct list idle; // linked while the client has no open connection
    struct client_key key;
    unsigned open;
    nanoseconds rate_used_until;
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

static struct client_entry *entry_of(struct hash_node *node)
{
    return CONTAINER_OF(node, struct client_entry, node);
}

static uint64_t hash_of(struct hash_node *node, uint64_t seed)
{
    return hash_bytes(&entry_of(node)->key, sizeof(struct client_key), seed);
}

static bool has_key(struct hash_node *node, const void *key)
{
    return memcmp(&entry_of(node)->key, key, sizeof(struct client_key)) == 0;
}

static struct hash_node **find(const struct client_table *table, struct client_key key)
{
    uint64_t hash = hash_bytes(&key, sizeof(key), table->entries.seed);
    return hash_table_find(&table->entries, hash, has_key, &key);
}

static void forget_idle(struct client_table *table, nanoseconds now)
{
    // A few at a time keeps pace with arrivals, and never holds the lock for long.
    for (int i = 0; i < 4 && table->idle_count; i++) {
        struct client_entry *entry = CONTAINER_OF(table->idle.next, struct client_entry, idle);
        if (entry->rate_used_until > now && table->idle_count <= CLIENT_TABLE_MAX_IDLE)
            return;
        table->forgotten_until = MAX(table->forgotten_until, MIN(entry->rate_used_until, now));
        hash_link_remove(find(table, entry->key));
        list_remove(&entry->idle);
        table->idle_count--;
        table->count--;
        free(entry);
    }
}

static enum close_reason enter(struct client_table *table, struct client_key key,
                               struct client_limits limits, nanoseconds now)
{
    // If the table cannot grow, its chains just get longer.
    if (table->count >= table->entries.bucket_count)
        hash_table_resize(&table->entries, MAX(table->count * 2, 64), hash_of);
    if (!table->entries.buckets)
        return CLOSE_NO_RESOURCES;
    struct hash_node **link = find(table, key);
    struct client_entry *entry = *link ? entry_of(*link) : calloc(1, sizeof(*entry));
    if (!entry)
        return CLOSE_NO_RESOURCES;
    if (!*link) {
        entry->key = key;
        entry->rate_used_until = MIN(table->forgotten_until, now);
        hash_link_set(link, &entry->node);
        table->count++;
    }
    nanoseconds rate_used_until =
        MAX(entry->rate_used_until, now - limits.waited) + (limits.rate ? SECOND / limits.rate : 0);
    if (limits.connections && entry->open >= limits.connections)
        return CLOSE_CLIENT_LIMIT;
    if (rate_used_until > now + SECOND)
        return CLOSE_RATE_LIMIT;
    entry->rate_used_until = rate_used_until;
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
    struct hash_node *node = *find(table, key_of(client));
    if (node && --entry_of(node)->open == 0) {
        list_append(&table->idle, &entry_of(node)->idle);
        table->idle_count++;
    }
    forget_idle(table, now);
    pthread_mutex_unlock(&table->lock);
}

void client_table_free(struct client_table *table)
{
    while (table->idle_count)
        forget_idle(table, DURATION_OFF);
    hash_table_free(&table->entries);
    pthread_mutex_destroy(&table->lock);
}
