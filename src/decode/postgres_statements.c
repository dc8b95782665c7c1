#include "decode/postgres_statements.h"

#define MAX_TABLE_BYTES (4 * MIB)

#define FOR_EACH_TEXT(action, entry)                                                               \
    (action(&(entry)->text), action(&(entry)->shape), action(&(entry)->types),                     \
     action(&(entry)->parameters))

static struct pg_statement *entry_at(const struct pg_statements *table, size_t slot)
{
    return table->by_name.slots[slot].key ? table->by_name.slots[slot].value : NULL;
}

struct pg_statement *pg_statements_find(struct pg_statements *table, const char *name)
{
    struct pg_statement *entry = map_get(&table->by_name, name);
    if (entry)
        entry->last_use = ++table->uses;
    return entry;
}

struct pg_statement *pg_statements_find_serial(struct pg_statements *table, uint64_t serial)
{
    for (size_t slot = 0; slot < table->by_name.capacity; slot++) {
        struct pg_statement *entry = entry_at(table, slot);
        if (entry && entry->serial == serial)
            return entry;
    }
    return NULL;
}

struct pg_statement *pg_statements_add(struct pg_statements *table, const char *name)
{
    struct pg_statement *entry = pg_statements_find(table, name);
    if (entry) {
        FOR_EACH_TEXT(text_clear, entry);
        entry->has_run = false;
        return entry;
    }
    size_t size = strlen(name) + 1;
    entry = calloc(1, sizeof(*entry) + size);
    if (!entry)
        return NULL;
    memcpy(entry->name, name, size);
    entry->last_use = ++table->uses;
    if (map_put(&table->by_name, entry->name, entry) == 0)
        return entry;
    free(entry);
    return NULL;
}

static struct pg_statement *least_recently_used(const struct pg_statements *table,
                                                const struct pg_statement *except)
{
    struct pg_statement *oldest = NULL;
    for (size_t slot = 0; slot < table->by_name.capacity; slot++) {
        struct pg_statement *entry = entry_at(table, slot);
        if (entry && entry != except && (!oldest || entry->last_use < oldest->last_use))
            oldest = entry;
    }
    return oldest;
}

void pg_statements_account(struct pg_statements *table, struct pg_statement *entry)
{
    table->size -= entry->size;
    // The least size bounds the count of entries, and so the time that a search takes.
    entry->size =
        MAX(KIB, sizeof(*entry) + strlen(entry->name) + entry->text.capacity +
                     entry->shape.capacity + entry->types.capacity + entry->parameters.capacity);
    table->size += entry->size;
    while (table->size > MAX_TABLE_BYTES && table->by_name.count > 1)
        pg_statements_remove(table, least_recently_used(table, entry));
}

static void free_entry(struct pg_statement *entry)
{
    if (entry)
        FOR_EACH_TEXT(text_free, entry);
    free(entry);
}

void pg_statements_remove(struct pg_statements *table, struct pg_statement *entry)
{
    if (!entry)
        return;
    table->size -= entry->size;
    map_remove(&table->by_name, entry->name);
    free_entry(entry);
}

void pg_statements_clear(struct pg_statements *table)
{
    for (size_t slot = 0; slot < table->by_name.capacity; slot++)
        free_entry(entry_at(table, slot));
    map_free(&table->by_name);
    *table = (struct pg_statements){0};
}
