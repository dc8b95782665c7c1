// Writes a Redis command's text and shape, one argument at a time, and hides its secrets.
#pragma once

#include "decode/lines.h"
#include "decode/protocol.h"

// The commands that change how answers are read.
enum redis_kind {
    REDIS_ORDINARY,
    REDIS_SUBSCRIBE,
    REDIS_PSUBSCRIBE,
    REDIS_SSUBSCRIBE,
    REDIS_UNSUBSCRIBE,
    REDIS_PUNSUBSCRIBE,
    REDIS_SUNSUBSCRIBE,
    REDIS_PING,
    REDIS_RESET,
    REDIS_MULTI,
    REDIS_EXEC,
    REDIS_DISCARD,
    REDIS_MONITOR,
    REDIS_SYNC,
    REDIS_REPLY_ON,
    REDIS_REPLY_OFF,
    REDIS_REPLY_SKIP,
    REDIS_NEVER_ANSWERED,
};

enum redis_secrecy {
    REDIS_SHOW_ALL,
    REDIS_SHOW_UNTIL_KEYWORD, // such as AUTH or requirepass
    REDIS_SHOW_NUMBER,
    REDIS_SHOW_ONE,
    REDIS_SHOW_NONE,
    REDIS_HAS_HIDDEN,
};

// Start with a zeroed one that has an empty request.
struct redis_command {
    struct open_request *open;
    uint64_t words;
    enum redis_kind kind;
    enum redis_secrecy secrecy;
    bool has_subcommand;
};

// `is_cut` says that the word's end is missing.
void redis_command_add(struct redis_command *command, struct bytes word, bool is_cut);
void redis_command_add_inline(struct redis_command *command, struct bytes line);

enum redis_kind redis_kind_of(struct bytes name);
bool redis_is_name(struct bytes word);

// Whether a line is a well-known command in the inline form.
bool redis_is_inline_command(struct bytes line);

// Sets the request's code and message.
void redis_set_error(struct app_request *request, struct bytes error, bool has_secret);
