// Follows a MySQL server's answer to one command, to find its end, its rows and its error.
#pragma once

#include "decode/mysql_packet.h"

// What the next packet is. An answer starts in one of the first five.
enum mysql_expected {
    EXPECT_RESULT, // OK, a column count, or the request for a local file
    EXPECT_PREPARED,
    EXPECT_LOGIN,
    EXPECT_STRING,
    EXPECT_ROW,
    EXPECT_COLUMN,
    EXPECT_EOF_OR_ROW,
    EXPECT_FILE_RESULT,
    EXPECT_DEFINITION, // of a prepared statement's parameter or column
    EXPECT_LAST_EOF,
};

enum mysql_progress {
    ANSWER_CONTINUES,
    ANSWER_WANTS_FILE,
    ANSWER_SUCCEEDED,
    ANSWER_FAILED,
    ANSWER_MALFORMED,
};

// Whether an EOF packet follows definitions. It does not with CLIENT_DEPRECATE_EOF.
enum mysql_eof_style {
    EOF_UNKNOWN,
    EOF_SENT,
    EOF_OMITTED,
};

struct mysql_answer {
    enum mysql_expected expected;
    uint8_t sequence;
    bool may_open_cursor, has_result_set;
    uint64_t definitions_left, returned_rows, changed_rows;
    uint32_t statement_id;
    uint16_t parameter_count;
};

struct mysql_error {
    unsigned number;
    struct bytes state, message;
};

// Learns `style` from the packets if it is unknown.
enum mysql_progress mysql_answer_add(struct mysql_answer *answer, enum mysql_eof_style *style,
                                     const struct mysql_message *message);

bool mysql_is_eof(const struct mysql_message *message);
struct mysql_error mysql_read_error(const struct mysql_message *message);
