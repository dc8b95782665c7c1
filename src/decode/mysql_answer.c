#include "decode/mysql_answer.h"

enum {
    MARK_OK = 0x00,
    MARK_LOCAL_FILE = 0xfb,
    MARK_END = 0xfe,
    MARK_ERROR = 0xff,
};

#define STATUS_MORE_RESULTS 0x08
#define STATUS_CURSOR_EXISTS 0x40
#define PROGRESS_REPORT 0xffff // MariaDB sends these as errors
#define EOF_LENGTH 5           // the OK that replaces an EOF has at least 7 bytes
#define MAX_COLUMNS 0xffff

static uint8_t mark_of(const struct mysql_message *message)
{
    return (uint8_t)message->head.data[0];
}

bool mysql_is_eof(const struct mysql_message *message)
{
    return message->length == EOF_LENGTH && message->head.length && mark_of(message) == MARK_END;
}

struct mysql_error mysql_read_error(const struct mysql_message *message)
{
    struct mysql_fields fields = {.rest = message->head};
    mysql_take(&fields, 1);
    struct mysql_error error = {.number = (unsigned)mysql_take_integer(&fields, 2)};
    if (fields.rest.length > 5 && fields.rest.data[0] == '#') {
        mysql_take(&fields, 1);
        error.state = mysql_take(&fields, 5);
    }
    error.message = fields.rest;
    return error;
}

// Reads an OK or an EOF.
static enum mysql_progress end_result(struct mysql_answer *answer,
                                      const struct mysql_message *message)
{
    struct mysql_fields fields = {.rest = message->head};
    mysql_take(&fields, 1);
    if (mysql_is_eof(message)) {
        mysql_take(&fields, 2);
    } else {
        answer->changed_rows += mysql_take_length(&fields);
        mysql_take_length(&fields);
    }
    uint64_t status = mysql_take_integer(&fields, 2);
    if (fields.is_short)
        return ANSWER_MALFORMED;
    answer->expected = EXPECT_RESULT;
    return status & STATUS_MORE_RESULTS ? ANSWER_CONTINUES : ANSWER_SUCCEEDED;
}

static enum mysql_progress start_result(struct mysql_answer *answer,
                                        const struct mysql_message *message)
{
    if (mark_of(message) == MARK_OK || mark_of(message) == MARK_END)
        return end_result(answer, message);
    if (mark_of(message) == MARK_LOCAL_FILE) {
        answer->expected = EXPECT_FILE_RESULT;
        return ANSWER_WANTS_FILE;
    }
    struct mysql_fields fields = {.rest = message->head};
    uint64_t columns = mysql_take_length(&fields);
    // A client that caches definitions is told whether they follow.
    uint64_t has_definitions = fields.rest.length ? mysql_take_integer(&fields, 1) : 1;
    if (fields.is_short || fields.rest.length || message->head.length < message->length ||
        has_definitions > 1 || columns == 0 || columns > MAX_COLUMNS)
        return ANSWER_MALFORMED;
    answer->has_result_set = true;
    answer->definitions_left = columns;
    answer->expected = has_definitions ? EXPECT_COLUMN : EXPECT_EOF_OR_ROW;
    return ANSWER_CONTINUES;
}

static enum mysql_progress add_row(struct mysql_answer *answer, const struct mysql_message *message)
{
    answer->has_result_set = true;
    answer->expected = EXPECT_ROW;
    // A row starts with this mark only if its first value fills a packet.
    if (mark_of(message) == MARK_END && message->length < MYSQL_FULL_PACKET)
        return end_result(answer, message);
    answer->returned_rows++;
    return ANSWER_CONTINUES;
}

static enum mysql_progress start_rows(struct mysql_answer *answer, enum mysql_eof_style *style,
                                      const struct mysql_message *message)
{
    *style = mysql_is_eof(message) ? EOF_SENT : EOF_OMITTED;
    if (*style == EOF_OMITTED)
        return add_row(answer, message);
    if (message->head.length < EOF_LENGTH)
        return ANSWER_MALFORMED;
    if (answer->may_open_cursor && message->head.data[3] & STATUS_CURSOR_EXISTS)
        return end_result(answer, message);
    answer->expected = EXPECT_ROW;
    return ANSWER_CONTINUES;
}

static bool is_definition(const struct mysql_message *message)
{
    return message->length > 12 &&
           memcmp(message->head.data, "\3def", MIN(message->head.length, 4)) == 0;
}

static enum mysql_progress start_prepared(struct mysql_answer *answer,
                                          const struct mysql_message *message)
{
    struct mysql_fields fields = {.rest = message->head};
    mysql_take(&fields, 1);
    answer->statement_id = (uint32_t)mysql_take_integer(&fields, 4);
    uint64_t columns = mysql_take_integer(&fields, 2);
    answer->parameter_count = (uint16_t)mysql_take_integer(&fields, 2);
    mysql_take(&fields, 3);
    bool has_definitions = message->length == 12 || mysql_take_integer(&fields, 1);
    if (mark_of(message) != MARK_OK || fields.is_short || message->length > 13)
        return ANSWER_MALFORMED;
    answer->definitions_left = has_definitions ? columns + answer->parameter_count : 0;
    answer->expected = EXPECT_DEFINITION;
    return answer->definitions_left ? ANSWER_CONTINUES : ANSWER_SUCCEEDED;
}

static enum mysql_progress add_definition(struct mysql_answer *answer, enum mysql_eof_style *style,
                                          const struct mysql_message *message)
{
    if (mysql_is_eof(message)) {
        *style = EOF_SENT;
        return ANSWER_CONTINUES;
    }
    if (!is_definition(message))
        return ANSWER_MALFORMED;
    if (--answer->definitions_left)
        return ANSWER_CONTINUES;
    answer->expected = EXPECT_LAST_EOF;
    return *style == EOF_SENT ? ANSWER_CONTINUES : ANSWER_SUCCEEDED;
}

enum mysql_progress mysql_answer_add(struct mysql_answer *answer, enum mysql_eof_style *style,
                                     const struct mysql_message *message)
{
    // In these two, the client's packets use up sequence numbers too.
    bool takes_turns = answer->expected == EXPECT_LOGIN || answer->expected == EXPECT_FILE_RESULT;
    if (message->head.length == 0)
        return ANSWER_MALFORMED;
    if (message->sequence != answer->sequence && !takes_turns)
        return ANSWER_MALFORMED;
    answer->sequence = message->next_sequence;
    if (mark_of(message) == MARK_ERROR) {
        unsigned number = mysql_read_error(message).number;
        if (number == 0)
            return ANSWER_MALFORMED;
        return number == PROGRESS_REPORT ? ANSWER_CONTINUES : ANSWER_FAILED;
    }
    switch (answer->expected) {
    case EXPECT_RESULT:
        return start_result(answer, message);
    case EXPECT_PREPARED:
        return start_prepared(answer, message);
    case EXPECT_LOGIN:
        return mark_of(message) == MARK_OK ? ANSWER_SUCCEEDED : ANSWER_CONTINUES;
    case EXPECT_STRING:
        return ANSWER_SUCCEEDED;
    case EXPECT_ROW:
        return add_row(answer, message);
    case EXPECT_COLUMN:
        if (--answer->definitions_left == 0)
            answer->expected = EXPECT_EOF_OR_ROW;
        return is_definition(message) ? ANSWER_CONTINUES : ANSWER_MALFORMED;
    case EXPECT_EOF_OR_ROW:
        return start_rows(answer, style, message);
    case EXPECT_FILE_RESULT:
        return mark_of(message) == MARK_OK ? end_result(answer, message) : ANSWER_MALFORMED;
    case EXPECT_DEFINITION:
        return add_definition(answer, style, message);
    case EXPECT_LAST_EOF:
        return mysql_is_eof(message) ? ANSWER_SUCCEEDED : ANSWER_MALFORMED;
    }
    return ANSWER_MALFORMED;
}
