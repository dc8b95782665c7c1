// One connection's prepared statements, or its portals, by name. When there are too many, those
// that were not used for longest are forgotten.
#pragma once

#include "spliced/base/map.h"
#include "spliced/base/text.h"

enum pg_secrecy {
    PG_NO_SECRET,
    PG_TEXT_UNKNOWN, // so its parameters might be passwords
    PG_HAS_SECRET,
};

struct pg_statement {
    uint64_t serial; // tells apart statements that had one name; a portal has its statement's
    struct text text, shape;
    struct text types;      // only a statement has them
    struct text parameters; // only a portal has them
    bool has_run;           // likewise
    enum pg_secrecy secrecy;
    uint64_t last_use;
    size_t size;
    char name[];
};

// A zeroed one is empty.
struct pg_statements {
    struct map by_name;
    size_t size;
    uint64_t uses;
};

struct pg_statement *pg_statements_find(struct pg_statements *table, const char *name);
struct pg_statement *pg_statements_find_serial(struct pg_statements *table, uint64_t serial);

// An empty entry, in place of any with that name. NULL when out of memory.
struct pg_statement *pg_statements_add(struct pg_statements *table, const char *name);

// Call it after filling in an entry. It may forget others.
void pg_statements_account(struct pg_statements *table, struct pg_statement *entry);

// `entry` may be NULL.
void pg_statements_remove(struct pg_statements *table, struct pg_statement *entry);
void pg_statements_clear(struct pg_statements *table);
