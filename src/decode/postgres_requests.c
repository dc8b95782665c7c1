// Turns a PostgreSQL client's messages into open requests.
#include "decode/postgres.h"
#include "decode/postgres_parameters.h"
#include "decode/sql.h"

static void add(struct text *text, const char *string)
{
    request_text_add(text, string, strlen(string));
}

static void copy(struct text *text, const struct text *source)
{
    if (source->length)
        request_text_add(text, source->data, source->length);
}

static void add_label(struct open_request *open, const char *label)
{
    add(&open->request.text, label);
    add(&open->request.shape, label);
}

// Returns whether it may hold a password, as the part that is missing always may.
static bool take_sql(struct pg_fields *fields, struct text *text, struct text *shape)
{
    struct bytes sql = {fields->rest.data, strnlen(fields->rest.data, fields->rest.length)};
    pg_take_bytes(fields, sql.length + 1);
    bool has_secret = sql_describe(SQL_POSTGRES, sql, text, shape);
    if (fields->is_short)
        add(text, "...");
    if (fields->is_short && sql.length < MAX_REQUEST_TEXT)
        add(shape, "...");
    return has_secret || fields->is_short;
}

static struct pg_statement *add_entry(struct postgres *postgres, struct pg_statements *table,
                                      const char *name)
{
    struct pg_statement *entry = pg_statements_add(table, name);
    postgres->exchange->summary.ran_out_of_memory |= !entry;
    return entry;
}

static uint64_t value_of(const struct pg_statement *entry)
{
    return entry ? entry->serial | (entry->secrecy == PG_HAS_SECRET ? PG_HIDES_MESSAGE : 0) : 0;
}

// For a name that is not known, makes an entry that says so. NULL when out of memory.
static struct pg_statement *find_entry(struct postgres *postgres, struct pg_statements *table,
                                       const char *name)
{
    struct pg_statement *entry = pg_statements_find(table, name);
    if (entry)
        return entry;
    entry = add_entry(postgres, table, name);
    if (!entry)
        return NULL;
    bool is_portal = table == &postgres->portals;
    entry->serial = ++postgres->last_serial;
    entry->secrecy = PG_TEXT_UNKNOWN;
    add(&entry->text, is_portal ? "(portal \"" : "(statement \"");
    add(&entry->text, name);
    add(&entry->text, is_portal ? "\", opened " : "\", prepared ");
    add(&entry->text, postgres->has_start ? "out of sight)" : "before the capture)");
    copy(&entry->shape, &entry->text);
    pg_statements_account(table, entry);
    return entry;
}

static bool read_parse(struct postgres *postgres, struct pg_fields fields,
                       struct open_request *open)
{
    const char *name = pg_take_string(&fields);
    struct pg_statement *entry =
        fields.is_short ? NULL : add_entry(postgres, &postgres->statements, name);
    if (!entry)
        return false;
    entry->serial = ++postgres->last_serial;
    entry->secrecy = take_sql(&fields, &entry->text, &entry->shape) ? PG_HAS_SECRET : PG_NO_SECRET;
    struct bytes types = pg_take_bytes(&fields, 4 * (size_t)pg_take_number(&fields, 2));
    text_add_bytes(&entry->types, types.data, types.length);
    pg_statements_account(&postgres->statements, entry);
    open->value = value_of(entry);
    return true;
}

static bool read_bind(struct postgres *postgres, struct pg_fields fields, struct open_request *open)
{
    const char *portal_name = pg_take_string(&fields), *name = pg_take_string(&fields);
    if (fields.is_short)
        return false;
    struct pg_statement *statement = find_entry(postgres, &postgres->statements, name);
    struct pg_statement *portal =
        statement ? add_entry(postgres, &postgres->portals, portal_name) : NULL;
    if (!portal)
        return false;
    portal->serial = statement->serial;
    portal->secrecy = statement->secrecy;
    copy(&portal->text, &statement->text);
    copy(&portal->shape, &statement->shape);
    struct bytes types = {text_string(&statement->types), statement->types.length};
    if (statement->secrecy == PG_NO_SECRET)
        pg_describe_parameters(fields, types, &portal->parameters);
    if (sql_mentions_secret(fields.rest))
        portal->secrecy = PG_HAS_SECRET;
    pg_statements_account(&postgres->portals, portal);
    open->value = value_of(portal);
    return true;
}

static bool read_execute(struct postgres *postgres, struct pg_fields fields,
                         struct open_request *open)
{
    const char *name = pg_take_string(&fields);
    struct pg_statement *portal =
        fields.is_short ? NULL : find_entry(postgres, &postgres->portals, name);
    if (!portal)
        return false;
    // The server counts one call, however many times the client asks for more rows.
    if (portal->has_run)
        add_label(open, "(more rows) ");
    portal->has_run = portal->secrecy != PG_TEXT_UNKNOWN;
    copy(&open->request.text, &portal->text);
    copy(&open->request.shape, &portal->shape);
    copy(&open->request.parameters, &portal->parameters);
    open->value = value_of(portal);
    return true;
}

static bool read_describe_or_close(struct postgres *postgres, struct pg_fields fields,
                                   struct open_request *open)
{
    uint64_t target = pg_take_number(&fields, 1);
    const char *name = pg_take_string(&fields);
    if (fields.is_short || (target != 'S' && target != 'P'))
        return false;
    struct pg_statements *table = target == 'S' ? &postgres->statements : &postgres->portals;
    if (open->kind == PG_CLOSE)
        pg_statements_remove(table, pg_statements_find(table, name));
    else
        open->value = value_of(find_entry(postgres, table, name));
    return true;
}

// Only the user and the database are read: other settings may hold anything.
static void read_log_in(struct pg_fields fields, struct open_request *open)
{
    add(&open->request.shape, "(log in)");
    add(&open->request.text, "(log in");
    for (const char *key; *(key = pg_take_string(&fields));) {
        const char *value = pg_take_string(&fields);
        if (strcmp(key, "user") == 0 || strcmp(key, "database") == 0) {
            add(&open->request.text, *key == 'u' ? " as " : " to ");
            add(&open->request.text, value);
        }
    }
    add(&open->request.text, ")");
}

static bool read_startup(struct postgres *postgres, struct pg_fields fields,
                         struct open_request *open)
{
    uint64_t code = pg_take_number(&fields, 4);
    if (code >> 16 == 3) {
        read_log_in(fields, open);
        return true;
    }
    open->kind = PG_IGNORED;
    if (code == PG_CANCEL_REQUEST) {
        open->is_hidden = false;
        add_label(open, "(cancel request)");
        return true;
    }
    postgres->phase = PG_ASKED_FOR_ENCRYPTION;
    postgres->framers[SIDE_CLIENT].state = PG_FRAMER_STARTUP_HEADER;
    return code == PG_SSL_REQUEST || code == PG_GSSENC_REQUEST;
}

static bool read_request(struct postgres *postgres, const struct pg_message *message,
                         struct open_request *open)
{
    struct pg_fields fields = {.rest = message->body};
    switch (open->kind) {
    case PG_LOG_IN:
        return read_startup(postgres, fields, open);
    case PG_QUERY:
        if (take_sql(&fields, &open->request.text, &open->request.shape))
            open->value = PG_HIDES_MESSAGE;
        return message->is_cut ? fields.is_short : !fields.is_short && fields.rest.length == 0;
    case PG_FUNCTION_CALL:
        add_label(open, "(function call)");
        return true;
    case PG_PARSE:
        return read_parse(postgres, fields, open);
    case PG_BIND:
        return read_bind(postgres, fields, open);
    case PG_EXECUTE:
        return read_execute(postgres, fields, open);
    case PG_DESCRIBE:
    case PG_CLOSE:
        return read_describe_or_close(postgres, fields, open);
    default:
        return true;
    }
}

static enum pg_request_kind kind_of(char type)
{
    static const char types[] = {
        [PG_LOG_IN] = PG_STARTUP, [PG_QUERY] = 'Q',    [PG_FUNCTION_CALL] = 'F', [PG_PARSE] = 'P',
        [PG_BIND] = 'B',          [PG_DESCRIBE] = 'D', [PG_EXECUTE] = 'E',       [PG_CLOSE] = 'C',
        [PG_SYNC] = 'S',          [PG_COPY_END] = 'c',
    };
    const char *found = memchr(types, type == 'f' ? 'c' : type, sizeof(types));
    return found ? (enum pg_request_kind)(found - types) : PG_IGNORED;
}

// Whether the server, in its present phase, drops a message of this kind.
static bool is_dropped(struct postgres *postgres, enum pg_request_kind kind)
{
    bool is_copying = postgres->phase == PG_COPYING_IN,
         is_skipping = postgres->phase == PG_SKIPPING;
    if ((is_copying && kind == PG_COPY_END) || (is_skipping && kind == PG_SYNC))
        postgres->phase = PG_NORMAL;
    if (is_skipping)
        return kind != PG_SYNC;
    return kind == PG_IGNORED || (is_copying && (kind == PG_SYNC || kind == PG_COPY_END));
}

bool pg_add_request(struct postgres *postgres, const struct pg_message *message)
{
    struct exchange *exchange = postgres->exchange;
    enum pg_request_kind kind = kind_of(message->type);
    if (kind == PG_IGNORED)
        return true;
    struct open_request *open = exchange_new_request(exchange);
    if (!open)
        return false;
    open->kind = (int)kind;
    open->is_hidden = kind != PG_QUERY && kind != PG_FUNCTION_CALL && kind != PG_EXECUTE;
    open->request.sent_at = postgres->time;
    bool is_valid = read_request(postgres, message, open);
    open->is_hidden |= !is_valid;
    if (!is_valid || is_dropped(postgres, (enum pg_request_kind)open->kind)) {
        if (kind == PG_PARSE)
            pg_forget_statement(postgres, open);
        exchange_report(exchange, open, REQUEST_NO_ANSWER, 0);
        return is_valid;
    }
    if (kind != PG_COPY_END)
        pg_pairing_note_request(&postgres->pairing, pg_gets_ready(open), postgres->time);
    if (postgres->pairing.state == PG_PAIRING_LOST) {
        exchange_report(exchange, open, REQUEST_UNPAIRED, 0);
    } else if (!exchange_open(exchange, open, postgres->time)) {
        pg_drop_open_requests(postgres);
        pg_pairing_note_misfit(&postgres->pairing);
    }
    return true;
}
