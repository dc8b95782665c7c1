#include "decode/mysql_statements.h"

#define MAX_STATEMENTS 4096
#define MAX_STATEMENT_BYTES (4 * MIB)

static size_t size_of(const struct mysql_statement *statement)
{
    return statement->text.capacity + statement->shape.capacity +
           statement->parameters.count * sizeof(struct mysql_parameter);
}

static void free_statement(struct mysql_statement *statement)
{
    text_free(&statement->text);
    text_free(&statement->shape);
    free(statement->parameters.each);
    free(statement);
}

// Where the key is, or belongs.
static size_t position_of(const struct mysql_statements *statements, uint64_t key)
{
    size_t low = 0, high = statements->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (statements->sorted[middle]->key < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct mysql_statement *take_out(struct mysql_statements *statements, size_t at)
{
    struct mysql_statement *statement = statements->sorted[at];
    statements->count--;
    statements->bytes -= size_of(statement);
    memmove(statements->sorted + at, statements->sorted + at + 1,
            (statements->count - at) * sizeof(void *));
    return statement;
}

static bool insert(struct mysql_statements *statements, struct mysql_statement *statement)
{
    while (statements->count && (statements->count == MAX_STATEMENTS ||
                                 statements->bytes + size_of(statement) > MAX_STATEMENT_BYTES))
        free_statement(take_out(statements, 0));
    struct mysql_statement **sorted =
        array_with_room(statements->sorted, statements->count, sizeof(void *));
    if (!sorted) {
        free_statement(statement);
        return false;
    }
    statements->sorted = sorted;
    size_t at = position_of(statements, statement->key);
    memmove(sorted + at + 1, sorted + at, (statements->count - at) * sizeof(void *));
    sorted[at] = statement;
    statements->count++;
    statements->bytes += size_of(statement);
    return true;
}

static void set_parameter_count(struct mysql_parameters *parameters, size_t count)
{
    if (count == parameters->count)
        return;
    free(parameters->each);
    *parameters = (struct mysql_parameters){0};
    parameters->each = count ? calloc(count, sizeof(*parameters->each)) : NULL;
    parameters->count = parameters->each ? count : 0;
}

// An estimate, for an execution that is sent before the server has answered.
static size_t count_placeholders(struct bytes sql)
{
    size_t count = 0;
    const char *closer = NULL;
    for (size_t i = 0; i < sql.length; i++) {
        char c = sql.data[i];
        const char *next = i + 1 < sql.length ? &sql.data[i + 1] : "";
        if (closer) {
            if (c == '\\' && (*closer == '\'' || *closer == '"'))
                i++;
            else if (c == closer[0] && (!closer[1] || *next == closer[1]))
                closer = NULL;
        } else if (c == '\'' || c == '"' || c == '`') {
            closer = c == '\'' ? "'" : c == '"' ? "\"" : "`";
        } else if (c == '#' || (c == '-' && *next == '-')) {
            closer = "\n";
        } else if (c == '/' && *next == '*') {
            closer = "*/";
        } else {
            count += c == '?';
        }
    }
    return count;
}

uint64_t mysql_statements_add(struct mysql_statements *statements,
                              struct mysql_statement *described, struct bytes sql)
{
    statements->latest_key = (uint64_t)UINT32_MAX + ++statements->added;
    struct mysql_statement *statement = malloc(sizeof(*statement));
    if (!statement) {
        text_free(&described->text);
        text_free(&described->shape);
        return 0;
    }
    *statement = *described;
    statement->key = statements->latest_key;
    set_parameter_count(&statement->parameters, count_placeholders(sql));
    return insert(statements, statement) ? statements->latest_key : 0;
}

void mysql_statements_set_id(struct mysql_statements *statements, uint64_t key, uint32_t id,
                             size_t parameter_count, bool is_doubtful)
{
    if (id == MYSQL_LATEST_STATEMENT)
        return;
    mysql_statements_remove(statements, id);
    if (!mysql_statements_find(statements, key))
        return;
    struct mysql_statement *statement = take_out(statements, position_of(statements, key));
    statement->key = id;
    statement->is_doubtful = is_doubtful;
    set_parameter_count(&statement->parameters, parameter_count);
    if (statements->latest_key == key)
        statements->latest_key = id;
    insert(statements, statement);
}

struct mysql_statement *mysql_statements_find(const struct mysql_statements *statements,
                                              uint64_t key)
{
    if (key == MYSQL_LATEST_STATEMENT)
        key = statements->latest_key;
    size_t at = position_of(statements, key);
    return at < statements->count && statements->sorted[at]->key == key ? statements->sorted[at]
                                                                        : NULL;
}

void mysql_statements_remove(struct mysql_statements *statements, uint64_t key)
{
    const struct mysql_statement *statement = mysql_statements_find(statements, key);
    if (statement)
        free_statement(take_out(statements, position_of(statements, statement->key)));
}

void mysql_statements_remove_unsure(struct mysql_statements *statements)
{
    for (size_t i = statements->count; i-- > 0;)
        if (statements->sorted[i]->is_doubtful || statements->sorted[i]->key > UINT32_MAX)
            free_statement(take_out(statements, i));
}

void mysql_statements_confirm(struct mysql_statements *statements)
{
    for (size_t i = 0; i < statements->count; i++)
        statements->sorted[i]->is_doubtful = false;
}

void mysql_statements_forget_types(struct mysql_statements *statements)
{
    statements->latest_key = MYSQL_LATEST_STATEMENT;
    for (size_t i = 0; i < statements->count; i++)
        statements->sorted[i]->parameters.has_types = false;
}

void mysql_statements_clear(struct mysql_statements *statements)
{
    for (size_t i = 0; i < statements->count; i++)
        free_statement(statements->sorted[i]);
    free(statements->sorted);
    *statements = (struct mysql_statements){.added = statements->added};
}
