// Matches a PostgreSQL server's messages with the open requests.
#include <strings.h>

#include "decode/postgres.h"

#define SQLSTATE_LENGTH 5

static void add(struct text *text, const char *string)
{
    request_text_add(text, string, strlen(string));
}

static void finish_first(struct postgres *postgres, enum request_result result)
{
    struct app_request *request = &postgres->exchange->first->request;
    if (postgres->pairing.state != PG_PAIRING_SURE) {
        result = REQUEST_UNPAIRED;
        text_clear(&request->code);
        text_clear(&request->message);
    }
    if (result != REQUEST_SUCCEEDED)
        request->rows = -1;
    postgres->data_rows = 0;
    exchange_report_first(postgres->exchange, result, postgres->time);
}

static bool finish_if(struct postgres *postgres, bool fits)
{
    if (fits)
        finish_first(postgres, REQUEST_SUCCEEDED);
    return fits;
}

static void skip_first(struct postgres *postgres)
{
    struct open_request *open = postgres->exchange->first;
    if (open->kind == PG_PARSE)
        pg_forget_statement(postgres, open);
    if (pg_gets_ready(open))
        pg_pairing_forget_sync(&postgres->pairing);
    finish_first(postgres, REQUEST_NO_ANSWER);
}

static bool tag_fits(const struct open_request *open, const char *tag)
{
    static const char *const verbs[] = {"SELECT ", "INSERT ", "UPDATE ", "DELETE ", "BEGIN"};
    for (size_t i = 0; i < ARRAY_LENGTH(verbs); i++)
        if (strncasecmp(text_string(&open->request.shape), verbs[i], strlen(verbs[i])) == 0)
            return strncmp(tag, verbs[i], strlen(verbs[i])) == 0;
    return true;
}

// The rows of a Query's statements add up.
static bool complete_command(struct postgres *postgres, struct open_request *open,
                             struct pg_fields fields)
{
    const char *tag = pg_take_string(&fields), *count = strrchr(tag, ' ');
    if (postgres->pairing.was_lost && !(open->value & PG_HAS_TAG) && !tag_fits(open, tag))
        return false;
    open->value |= PG_HAS_TAG;
    int64_t rows = postgres->data_rows ? postgres->data_rows : -1;
    if (count && count[1] >= '0' && count[1] <= '9')
        rows = strtoll(count + 1, NULL, 10);
    if (rows >= 0 && __builtin_add_overflow(MAX(open->request.rows, 0), rows, &open->request.rows))
        open->request.rows = INT64_MAX;
    postgres->data_rows = 0;
    return open->kind == PG_QUERY || finish_if(postgres, open->kind == PG_EXECUTE);
}

// The detail, the hint and the context are left out, since they quote rows and statements.
static void read_error(struct pg_fields fields, struct open_request *open)
{
    for (uint64_t field; (field = pg_take_number(&fields, 1));) {
        const char *value = pg_take_string(&fields);
        if (field == 'C' && strlen(value) == SQLSTATE_LENGTH && !open->request.code.length)
            add(&open->request.code, value);
        else if (field == 'M')
            add(&open->request.message,
                open->value & PG_HIDES_MESSAGE ? "(hidden: it may quote a password)" : value);
    }
}

// A failed Parse, Bind or Describe counts against the Execute that it was to prepare for.
static struct open_request *failed_request(struct open_request *first)
{
    if (first->kind != PG_PARSE && first->kind != PG_BIND && first->kind != PG_DESCRIBE)
        return first;
    struct open_request *open = first;
    while (open && open->kind != PG_EXECUTE && !pg_gets_ready(open))
        open = open->next;
    bool is_same = open && PG_SERIAL(open->value) == PG_SERIAL(first->value);
    return is_same && open->kind == PG_EXECUTE ? open : first;
}

static void reveal(struct postgres *postgres, struct open_request *open)
{
    open->is_hidden = false;
    if (open->kind == PG_LOG_IN)
        return;
    const struct pg_statement *statement =
        pg_statements_find_serial(&postgres->statements, PG_SERIAL(open->value));
    const char *label = open->kind == PG_SYNC ? "(commit at the end of a batch)" : "(prepare)";
    add(&open->request.text, statement ? text_string(&statement->text) : label);
    add(&open->request.shape, statement ? text_string(&statement->shape) : label);
}

static void fail(struct postgres *postgres, struct pg_fields fields)
{
    struct exchange *exchange = postgres->exchange;
    struct open_request *open = failed_request(exchange->first);
    if (open->is_hidden)
        reveal(postgres, open);
    read_error(fields, open);
    bool gets_ready = pg_gets_ready(open);
    while (exchange->first != open)
        skip_first(postgres);
    if (open->kind == PG_PARSE)
        pg_forget_statement(postgres, open);
    finish_first(postgres, REQUEST_FAILED);
    if (gets_ready) {
        postgres->phase = PG_AWAITS_READY;
        return;
    }
    while (exchange->first && exchange->first->kind != PG_SYNC)
        skip_first(postgres);
    postgres->phase = exchange->first ? PG_NORMAL : PG_SKIPPING;
}

// Clients send a Sync before they know that the statement is a COPY. The server ignores it.
static void start_copy_in(struct postgres *postgres, const struct open_request *copy)
{
    for (struct open_request *open = copy->next; open; open = open->next) {
        if (open->kind == PG_COPY_END) {
            open->kind = PG_IGNORED;
            return;
        }
        if (open->kind == PG_SYNC) {
            open->kind = PG_IGNORED;
            pg_pairing_forget_sync(&postgres->pairing);
        }
    }
    postgres->phase = PG_COPYING_IN;
}

static void learn_types(struct postgres *postgres, const struct open_request *describe,
                        struct pg_fields fields)
{
    struct pg_statement *statement =
        pg_statements_find_serial(&postgres->statements, PG_SERIAL(describe->value));
    if (!statement || postgres->pairing.state != PG_PAIRING_SURE)
        return;
    struct bytes types = pg_take_bytes(&fields, 4 * (size_t)pg_take_number(&fields, 2));
    text_clear(&statement->types);
    text_add_bytes(&statement->types, types.data, types.length);
    pg_statements_account(&postgres->statements, statement);
}

static bool answer(struct postgres *postgres, struct open_request *open,
                   const struct pg_message *message)
{
    struct pg_fields fields = {.rest = message->body};
    int kind = open->kind;
    bool runs = kind == PG_QUERY || kind == PG_EXECUTE;
    switch (message->type) {
    case 'D': // DataRow
        postgres->data_rows++;
        return runs;
    case 'C': // CommandComplete
        return complete_command(postgres, open, fields);
    case 'Z': // ReadyForQuery
        return finish_if(postgres, pg_gets_ready(open));
    case '1': // ParseComplete
        return finish_if(postgres, kind == PG_PARSE);
    case '2': // BindComplete
        return finish_if(postgres, kind == PG_BIND);
    case '3': // CloseComplete
        return finish_if(postgres, kind == PG_CLOSE);
    case 't': // ParameterDescription
        if (kind == PG_DESCRIBE)
            learn_types(postgres, open, fields);
        return kind == PG_DESCRIBE;
    case 'T': // RowDescription
    case 'n': // NoData
        return kind == PG_QUERY || finish_if(postgres, kind == PG_DESCRIBE);
    case 's': // PortalSuspended
        if (kind == PG_EXECUTE)
            open->request.rows = postgres->data_rows;
        return finish_if(postgres, kind == PG_EXECUTE);
    case 'I': // EmptyQueryResponse
        return kind == PG_QUERY || finish_if(postgres, kind == PG_EXECUTE);
    case 'E': // ErrorResponse
        fail(postgres, fields);
        return true;
    case 'G': // CopyInResponse
        if (runs)
            start_copy_in(postgres, open);
        return runs;
    case 'W': // CopyBothResponse
        return finish_if(postgres, runs);
    case 'H': // CopyOutResponse
    case 'd': // CopyData
    case 'c': // CopyDone
        return runs;
    case 'V': // FunctionCallResponse
        return kind == PG_FUNCTION_CALL;
    default: // authentication, the cancel key and the protocol's version
        return kind == PG_LOG_IN;
    }
}

bool pg_add_answer(struct postgres *postgres, const struct pg_message *message)
{
    struct exchange *exchange = postgres->exchange;
    char type = message->type;
    // Notices, notifications and changed settings may come at any time.
    if (type == 'N' || type == 'A' || type == 'S')
        return true;
    if (type == 'W')
        exchange->summary.opaque = OPAQUE_SWITCHED;
    pg_pairing_note_answer(&postgres->pairing, type == 'Z', postgres->time);
    if (postgres->pairing.state == PG_PAIRING_LOST) {
        if (type == 'G')
            pg_pairing_forget_sync(&postgres->pairing);
        return true;
    }
    if (postgres->phase == PG_AWAITS_READY) {
        postgres->phase = PG_NORMAL;
        return type == 'Z';
    }
    while (exchange->first &&
           (exchange->first->kind == PG_IGNORED || exchange->first->kind == PG_COPY_END))
        exchange_report_first(exchange, REQUEST_NO_ANSWER, 0);
    // A server that ends an idle session says why.
    return exchange->first ? answer(postgres, exchange->first, message) : type == 'E';
}
