#include "decode/mysql_command.h"

#include <ctype.h>
#include <inttypes.h>

#include "decode/sql.h"

enum {
    COM_INIT_DB = 0x02,
    COM_QUERY = 0x03,
    COM_FIELD_LIST = 0x04,
    COM_STMT_PREPARE = 0x16,
    COM_STMT_EXECUTE = 0x17,
    COM_STMT_SEND_LONG_DATA = 0x18,
    COM_STMT_CLOSE = 0x19,
    COM_STMT_RESET = 0x1a,
    COM_STMT_FETCH = 0x1c,
    COM_STMT_BULK_EXECUTE = 0xfa,
};

#define EXECUTE_CURSOR_FLAGS 0x07
#define EXECUTE_HAS_COUNT 0x08
#define BULK_HAS_TYPES 0x80
#define EXECUTE_HEAD_SIZE 10

// The arguments of those shown only by name may hold a password.
static const struct command {
    const char *name;
    uint8_t length; // with the command's byte; 0 if it varies
    enum mysql_sequel sequel;
    enum mysql_expected expected;
    bool ends_statements;
} commands[256] = {
    [0x01] = {.name = "COM_QUIT", .length = 1, .sequel = SEQUEL_NOTHING},
    [COM_INIT_DB] = {.name = "COM_INIT_DB"},
    [COM_QUERY] = {.name = "COM_QUERY"},
    [COM_FIELD_LIST] = {.name = "COM_FIELD_LIST", .expected = EXPECT_ROW},
    [0x07] = {.name = "COM_REFRESH", .length = 2},
    [0x08] = {.name = "COM_SHUTDOWN", .length = 2},
    [0x09] = {.name = "COM_STATISTICS", .length = 1, .expected = EXPECT_STRING},
    [0x0a] = {.name = "COM_PROCESS_INFO", .length = 1},
    [0x0c] = {.name = "COM_PROCESS_KILL", .length = 5},
    [0x0d] = {.name = "COM_DEBUG", .length = 1},
    [0x0e] = {.name = "COM_PING", .length = 1},
    [0x11] = {.name = "COM_CHANGE_USER", .expected = EXPECT_LOGIN, .ends_statements = true},
    [0x12] = {.name = "COM_BINLOG_DUMP", .sequel = SEQUEL_REPLICATION},
    [0x15] = {.name = "COM_REGISTER_SLAVE"},
    [COM_STMT_PREPARE] = {.name = "COM_STMT_PREPARE", .expected = EXPECT_PREPARED},
    [COM_STMT_EXECUTE] = {.name = "COM_STMT_EXECUTE"},
    [COM_STMT_SEND_LONG_DATA] = {.name = "COM_STMT_SEND_LONG_DATA", .sequel = SEQUEL_NOTHING},
    [COM_STMT_CLOSE] = {.name = "COM_STMT_CLOSE", .length = 5, .sequel = SEQUEL_NOTHING},
    [COM_STMT_RESET] = {.name = "COM_STMT_RESET", .length = 5},
    [0x1b] = {.name = "COM_SET_OPTION", .length = 3},
    [COM_STMT_FETCH] = {.name = "COM_STMT_FETCH", .length = 9, .expected = EXPECT_ROW},
    [0x1e] = {.name = "COM_BINLOG_DUMP_GTID", .sequel = SEQUEL_REPLICATION},
    [0x1f] = {.name = "COM_RESET_CONNECTION", .length = 1, .ends_statements = true},
    [COM_STMT_BULK_EXECUTE] = {.name = "COM_STMT_BULK_EXECUTE"},
};

// A command that is being described.
struct reading {
    struct mysql_session *session;
    struct open_request *open;
    struct mysql_fields fields;
    bool is_cut;
};

static void add_words(struct open_request *open, const char *words)
{
    text_add(&open->request.text, words);
    text_add(&open->request.shape, words);
}

static void add_statement(struct open_request *open, const struct mysql_statement *statement)
{
    request_text_add(&open->request.text, text_string(&statement->text), statement->text.length);
    request_text_add(&open->request.shape, text_string(&statement->shape), statement->shape.length);
    open->kind |= statement->may_hold_password ? KIND_HIDES_MESSAGE : 0;
}

// Returns whether it may hold a password, as the part that was cut off may.
static bool describe_sql(const struct reading *reading, struct text *text, struct text *shape)
{
    bool may_hold_password = sql_describe(SQL_MYSQL, reading->fields.rest, text, shape);
    if (reading->is_cut) {
        request_text_add(text, "...", 3);
        request_text_add(shape, "...", 3);
    }
    return may_hold_password || reading->is_cut;
}

// Attributes start with their count and a 1. No statement has that as its second byte.
static bool starts_with_attributes(struct bytes query)
{
    return query.length >= 2 && query.data[1] == 1;
}

static void describe_query(struct reading *reading)
{
    struct mysql_session *session = reading->session;
    struct mysql_fields *fields = &reading->fields;
    struct app_request *request = &reading->open->request;
    if (session->attributes == ATTRIBUTES_UNKNOWN && fields->rest.length >= 2)
        session->attributes =
            starts_with_attributes(fields->rest) ? ATTRIBUTES_SENT : ATTRIBUTES_OMITTED;
    bool is_readable = true;
    if (session->attributes == ATTRIBUTES_SENT) {
        uint64_t count = mysql_take_length(fields);
        mysql_take_length(fields);
        is_readable = mysql_show_parameters(&(struct mysql_parameters){0}, count, true, fields,
                                            &request->parameters) &&
                      !fields->is_short;
    }
    if (!is_readable)
        add_words(reading->open, commands[COM_QUERY].name);
    if (!is_readable || describe_sql(reading, &request->text, &request->shape)) {
        reading->open->kind |= KIND_HIDES_MESSAGE;
        text_clear(&request->parameters);
    }
    reading->open->kind |= KIND_COUNTS_ROWS;
}

static void describe_prepare(struct reading *reading)
{
    struct mysql_statement statement = {0};
    statement.may_hold_password = describe_sql(reading, &statement.text, &statement.shape);
    add_words(reading->open, "PREPARE ");
    add_statement(reading->open, &statement);
    reading->open->value =
        mysql_statements_add(&reading->session->statements, &statement, reading->fields.rest);
}

// Reads an id, and shows its statement. Returns NULL if that is unknown.
static struct mysql_statement *describe_statement(struct reading *reading)
{
    uint64_t id = mysql_take_integer(&reading->fields, 4);
    struct mysql_statement *statement = mysql_statements_find(&reading->session->statements, id);
    struct open_request *open = reading->open;
    open->kind |= KIND_COUNTS_ROWS;
    if (statement && !reading->fields.is_short &&
        (!statement->is_doubtful || id == MYSQL_LATEST_STATEMENT)) {
        add_statement(open, statement);
        return statement;
    }
    if (statement)
        statement->parameters.has_types = false;
    add_words(open, "(statement ");
    if (id != MYSQL_LATEST_STATEMENT && !reading->fields.is_short)
        text_printf(&open->request.text, "%" PRIu64 " ", id);
    add_words(open, "prepared before the capture)");
    open->kind |= KIND_HIDES_MESSAGE;
    return NULL;
}

// Values are shown only if they fill the command exactly, or end where it was cut.
static bool finish_values(const struct reading *reading, const struct mysql_fields *fields,
                          bool is_readable)
{
    struct text *shown = &reading->open->request.parameters;
    if (!is_readable || fields->rest.length || (fields->is_short && !reading->is_cut)) {
        text_clear(shown);
        return false;
    }
    if (reading->is_cut)
        request_text_add(shown, "...", 3);
    return true;
}

static bool show_values(const struct reading *reading, struct mysql_parameters *parameters,
                        uint64_t flags, bool has_attributes)
{
    struct mysql_fields fields = reading->fields;
    uint64_t count = parameters->count;
    if (has_attributes && (count || flags & EXECUTE_HAS_COUNT))
        count = mysql_take_length(&fields);
    bool is_readable = mysql_show_parameters(parameters, count, has_attributes, &fields,
                                             &reading->open->request.parameters);
    return finish_values(reading, &fields, is_readable);
}

static void forget_long_data(struct mysql_statement *statement)
{
    for (size_t i = 0; statement && i < statement->parameters.count; i++)
        statement->parameters.each[i].has_long_data = false;
}

static void describe_execute(struct reading *reading)
{
    struct mysql_statement *statement = describe_statement(reading);
    uint64_t flags = mysql_take_integer(&reading->fields, 1);
    mysql_take(&reading->fields, 4);
    reading->open->kind |= flags & EXECUTE_CURSOR_FLAGS ? KIND_MAY_OPEN_CURSOR : 0;
    if (!statement || statement->may_hold_password)
        return;
    enum mysql_attributes attributes = reading->session->attributes;
    struct mysql_parameters *parameters = &statement->parameters;
    bool has_attributes = attributes == ATTRIBUTES_SENT ||
                          (attributes == ATTRIBUTES_UNKNOWN && flags & EXECUTE_HAS_COUNT);
    if (!show_values(reading, parameters, flags, has_attributes))
        parameters->has_types = false;
    forget_long_data(statement);
}

static void describe_bulk(struct reading *reading)
{
    struct mysql_statement *statement = describe_statement(reading);
    bool has_types = mysql_take_integer(&reading->fields, 2) & BULK_HAS_TYPES;
    if (!statement || statement->may_hold_password)
        return;
    bool is_readable = mysql_show_bulk(&statement->parameters, has_types, &reading->fields,
                                       &reading->open->request.parameters);
    finish_values(reading, &reading->fields, is_readable);
}

static void describe_other(struct reading *reading, uint8_t code)
{
    struct mysql_statements *statements = &reading->session->statements;
    struct mysql_fields *fields = &reading->fields;
    struct open_request *open = reading->open;
    add_words(open, commands[code].name ? commands[code].name : "(unknown command)");
    if (code == COM_INIT_DB || code == COM_FIELD_LIST) {
        text_add(&open->request.text, " ");
        request_text_add(&open->request.text, fields->rest.data,
                         strnlen(fields->rest.data, fields->rest.length));
    } else if (code == COM_STMT_CLOSE) {
        mysql_statements_remove(statements, mysql_take_integer(fields, 4));
    } else if (code == COM_STMT_RESET) {
        forget_long_data(mysql_statements_find(statements, mysql_take_integer(fields, 4)));
    } else if (code == COM_STMT_SEND_LONG_DATA) {
        struct mysql_statement *statement =
            mysql_statements_find(statements, mysql_take_integer(fields, 4));
        uint64_t index = mysql_take_integer(fields, 2);
        if (statement && !fields->is_short && index < statement->parameters.count)
            statement->parameters.each[index].has_long_data = true;
        open->is_hidden = true;
    } else if (commands[code].ends_statements) {
        mysql_statements_clear(statements);
    }
}

enum mysql_sequel mysql_command_describe(struct mysql_session *session,
                                         const struct mysql_message *message,
                                         struct open_request *open)
{
    struct reading reading = {
        session, open, {.rest = message->head}, message->head.length < message->length};
    uint8_t code = (uint8_t)mysql_take_integer(&reading.fields, 1);
    open->kind = (int)commands[code].expected | message->next_sequence << KIND_SEQUENCE_SHIFT;
    // An error may quote a parameter.
    if ((code == COM_STMT_EXECUTE || code == COM_STMT_BULK_EXECUTE) &&
        sql_mentions_secret(reading.fields.rest))
        open->kind |= KIND_HIDES_MESSAGE;
    switch (code) {
    case COM_QUERY:
        describe_query(&reading);
        break;
    case COM_STMT_PREPARE:
        describe_prepare(&reading);
        break;
    case COM_STMT_EXECUTE:
        describe_execute(&reading);
        break;
    case COM_STMT_BULK_EXECUTE:
        describe_bulk(&reading);
        break;
    case COM_STMT_FETCH:
        add_words(open, "FETCH ");
        describe_statement(&reading);
        break;
    default:
        describe_other(&reading, code);
    }
    return commands[code].sequel;
}

static bool starts_like_sql(struct bytes sql)
{
    for (size_t i = 0; i < MIN(sql.length, 12); i++)
        if (!isprint((uint8_t)sql.data[i]) && !isspace((uint8_t)sql.data[i]))
            return false;
    return sql.length >= 4;
}

static enum mysql_likeness query_likeness(struct bytes query)
{
    if (!starts_with_attributes(query))
        return starts_like_sql(query) ? SURELY_COMMAND : UNLIKE_COMMAND;
    if (query.data[0])
        return LIKE_COMMAND;
    return starts_like_sql((struct bytes){query.data + 2, query.length - 2}) ? SURELY_COMMAND
                                                                             : UNLIKE_COMMAND;
}

static enum mysql_likeness payload_likeness(struct bytes payload, uint64_t length)
{
    struct mysql_fields fields = {.rest = payload};
    uint8_t code = (uint8_t)mysql_take_integer(&fields, 1);
    if (!commands[code].name || (commands[code].length && commands[code].length != length))
        return UNLIKE_COMMAND;
    if (code == COM_QUERY || code == COM_STMT_PREPARE)
        return query_likeness(fields.rest);
    if (code != COM_STMT_EXECUTE)
        return LIKE_COMMAND;
    // The count of iterations is always 1.
    return payload.length >= EXECUTE_HEAD_SIZE && (uint8_t)payload.data[5] < 0x10 &&
                   memcmp(payload.data + 6, "\1\0\0\0", 4) == 0
               ? SURELY_COMMAND
               : UNLIKE_COMMAND;
}

// The bytes must be nothing but commands. Only a statement may be incomplete.
enum mysql_likeness mysql_command_likeness(struct bytes bytes)
{
    struct mysql_fields fields = {.rest = bytes};
    enum mysql_likeness best = UNLIKE_COMMAND;
    while (fields.rest.length) {
        uint64_t length = mysql_take_integer(&fields, 3), sequence = mysql_take_integer(&fields, 1);
        enum mysql_likeness likeness = payload_likeness(mysql_take(&fields, length), length);
        if (fields.is_short && best == SURELY_COMMAND)
            return best;
        if (sequence != 0 || likeness == UNLIKE_COMMAND)
            return UNLIKE_COMMAND;
        if (fields.is_short)
            return likeness == SURELY_COMMAND ? LIKE_COMMAND : UNLIKE_COMMAND;
        best = MAX(best, likeness);
    }
    return best;
}
