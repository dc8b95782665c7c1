// Turns a MySQL client's command into a request.
#pragma once

#include "decode/mysql_answer.h"
#include "decode/mysql_statements.h"
#include "decode/protocol.h"

enum mysql_attributes {
    ATTRIBUTES_UNKNOWN,
    ATTRIBUTES_SENT, // CLIENT_QUERY_ATTRIBUTES
    ATTRIBUTES_OMITTED,
};

// What earlier commands mean for later ones.
struct mysql_session {
    struct mysql_statements statements;
    enum mysql_attributes attributes;
};

// An open request's `kind` is the packet that starts its answer, that packet's sequence number,
// and these flags. The `value` of one that prepares is its statement's key.
enum {
    KIND_EXPECTED_MASK = 0xff,
    KIND_SEQUENCE_SHIFT = 8,
    KIND_COUNTS_ROWS = 1 << 16,
    KIND_MAY_OPEN_CURSOR = 1 << 17,
    KIND_HIDES_MESSAGE = 1 << 18,
    KIND_IS_FIRST_LOGIN = 1 << 19,
};

enum mysql_sequel {
    SEQUEL_ANSWER,
    SEQUEL_NOTHING,
    SEQUEL_REPLICATION,
};

// `message` has a head.
enum mysql_sequel mysql_command_describe(struct mysql_session *session,
                                         const struct mysql_message *message,
                                         struct open_request *open);

// How likely it is that some bytes start with a command.
enum mysql_likeness {
    UNLIKE_COMMAND,
    LIKE_COMMAND,   // enough, if the protocol is known
    SURELY_COMMAND, // enough to tell the protocol
};

enum mysql_likeness mysql_command_likeness(struct bytes bytes);
