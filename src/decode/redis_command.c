#include "decode/redis_command.h"

#include <ctype.h>

#define MAX_NAME 40
#define MAX_CODE 20
#define UNKNOWN_SHAPE "(unknown command)"

#define NAME(word)                                                                                 \
    {                                                                                              \
        word, sizeof(word) - 1                                                                     \
    }

static const struct special_command {
    struct bytes name;
    enum redis_kind kind;
    enum redis_secrecy secrecy;
    bool has_subcommand;
} special_commands[] = {
    {NAME("subscribe"), .kind = REDIS_SUBSCRIBE},
    {NAME("psubscribe"), .kind = REDIS_PSUBSCRIBE},
    {NAME("ssubscribe"), .kind = REDIS_SSUBSCRIBE},
    {NAME("unsubscribe"), .kind = REDIS_UNSUBSCRIBE},
    {NAME("punsubscribe"), .kind = REDIS_PUNSUBSCRIBE},
    {NAME("sunsubscribe"), .kind = REDIS_SUNSUBSCRIBE},
    {NAME("ping"), .kind = REDIS_PING},
    {NAME("reset"), .kind = REDIS_RESET},
    {NAME("multi"), .kind = REDIS_MULTI},
    {NAME("exec"), .kind = REDIS_EXEC},
    {NAME("discard"), .kind = REDIS_DISCARD},
    {NAME("monitor"), .kind = REDIS_MONITOR},
    {NAME("sync"), .kind = REDIS_SYNC},
    {NAME("psync"), .kind = REDIS_SYNC},
    {NAME("hello"), .secrecy = REDIS_SHOW_NUMBER},
    {NAME("migrate"), .secrecy = REDIS_SHOW_UNTIL_KEYWORD},
    {NAME("config"), .secrecy = REDIS_SHOW_UNTIL_KEYWORD, .has_subcommand = true},
    {NAME("sentinel"), .secrecy = REDIS_SHOW_UNTIL_KEYWORD, .has_subcommand = true},
    {NAME("acl"), .secrecy = REDIS_SHOW_ONE, .has_subcommand = true},
    {NAME("client"), .has_subcommand = true},
    {NAME("cluster"), .has_subcommand = true},
    {NAME("command"), .has_subcommand = true},
    {NAME("debug"), .has_subcommand = true},
    {NAME("function"), .has_subcommand = true},
    {NAME("latency"), .has_subcommand = true},
    {NAME("memory"), .has_subcommand = true},
    {NAME("module"), .has_subcommand = true},
    {NAME("object"), .has_subcommand = true},
    {NAME("pubsub"), .has_subcommand = true},
    {NAME("replconf"), .has_subcommand = true},
    {NAME("script"), .has_subcommand = true},
    {NAME("slowlog"), .has_subcommand = true},
    {NAME("xgroup"), .has_subcommand = true},
    {NAME("xinfo"), .has_subcommand = true},
};

static const struct special_command *look_up(struct bytes name)
{
    static const struct special_command ordinary = {.kind = REDIS_ORDINARY};
    for (size_t i = 0; i < ARRAY_LENGTH(special_commands); i++) {
        const struct special_command *special = &special_commands[i];
        if (special->name.length == name.length && special->name.data[0] == (name.data[0] | 0x20) &&
            strncasecmp(special->name.data, name.data, name.length) == 0)
            return special;
    }
    return &ordinary;
}

enum redis_kind redis_kind_of(struct bytes name)
{
    return look_up(name)->kind;
}

bool redis_is_name(struct bytes word)
{
    if (word.length == 0 || word.length > MAX_NAME || !isalpha((uint8_t)word.data[0]))
        return false;
    for (size_t i = 1; i < word.length; i++) {
        uint8_t byte = (uint8_t)word.data[i];
        if (!isalnum(byte) && byte != '.' && byte != '_' && byte != '-')
            return false;
    }
    return true;
}

bool redis_is_inline_command(struct bytes line)
{
    static const char *const names[] = {
        "ping",   "echo",      "info", "del",  "exists", "expire",  "hget",   "hset",
        "lpush",  "rpush",     "mget", "mset", "multi",  "select",  "dbsize", "config",
        "client", "subscribe", "keys", "scan", "role",   "monitor", NULL};
    // memcached has some of these in lower case. Its set has at least four arguments.
    static const char *const upper_names[] = {"get", "set", "incr", "auth", "hello", NULL};
    if (bytes_hold_word(line, " http/") || bytes_hold_word(line, " rtsp/") ||
        bytes_hold_word(line, " sip/") || bytes_are_word(line, "auth tls") ||
        bytes_are_word(line, "auth ssl"))
        return false;
    struct bytes name = bytes_take_until(&line, " ");
    size_t arguments = 0;
    for (size_t i = 0; i < line.length; i++)
        arguments += line.data[i] == ' ';
    return bytes_are_any_word(name, names) || (bytes_are_word(name, "set") && arguments == 2) ||
           (bytes_are_any_word(name, upper_names) && isupper((uint8_t)name.data[0]));
}

static bool needs_quotes(struct bytes word)
{
    for (size_t i = 0; i < word.length; i++) {
        uint8_t byte = (uint8_t)word.data[i];
        if (byte <= ' ' || byte == '"' || byte == '\'' || byte == '\\')
            return true;
    }
    return word.length == 0;
}

// Control characters are left for whoever prints the text to escape.
static void add_quoted(struct text *text, struct bytes word)
{
    request_text_add(text, "\"", 1);
    size_t from = 0;
    for (size_t i = 0; i < word.length; i++) {
        if (word.data[i] == '"' || word.data[i] == '\\') {
            request_text_add(text, word.data + from, i - from);
            request_text_add(text, "\\", 1);
            from = i;
        }
    }
    request_text_add(text, word.data + from, word.length - from);
    request_text_add(text, "\"", 1);
}

static void show(struct redis_command *command, struct bytes word, bool is_cut)
{
    struct text *text = &command->open->request.text;
    if (text->length > MAX_REQUEST_TEXT)
        return;
    if (text->length)
        request_text_add(text, " ", 1);
    if (needs_quotes(word))
        add_quoted(text, word);
    else
        request_text_add(text, word.data, word.length);
    if (is_cut)
        request_text_add(text, "...", 3);
}

static void hide_rest(struct redis_command *command)
{
    if (command->secrecy != REDIS_HAS_HIDDEN)
        show(command, (struct bytes)NAME(HIDDEN_MARK), false);
    command->secrecy = REDIS_HAS_HIDDEN;
}

static void add_to_shape(struct redis_command *command, struct bytes name)
{
    struct text *shape = &command->open->request.shape;
    char upper[MAX_NAME];
    for (size_t i = 0; i < name.length; i++)
        upper[i] = (char)toupper((uint8_t)name.data[i]);
    if (shape->length)
        text_add(shape, " ");
    text_add_bytes(shape, upper, name.length);
}

// At most one letter is wrong, missing, added or swapped. No other command comes that close.
static bool resembles_auth(struct bytes name)
{
    static const char auth[] = "auth";
    size_t length = sizeof(auth) - 1, shorter = MIN(name.length, length), head = 0, tail = 0;
    while (head < shorter && (name.data[head] | 0x20) == auth[head])
        head++;
    while (head + tail < shorter &&
           (name.data[name.length - 1 - tail] | 0x20) == auth[length - 1 - tail])
        tail++;
    size_t different = MAX(name.length, length) - head - tail;
    return different <= 1 ||
           (different == 2 && name.length == length && (name.data[head] | 0x20) == auth[head + 1] &&
            (name.data[head + 1] | 0x20) == auth[head]);
}

static bool announces_password(struct bytes word)
{
    return bytes_hold_word(word, "auth") || bytes_hold_word(word, "pass");
}

static void add_argument(struct redis_command *command, struct bytes word, bool is_cut)
{
    uint64_t number;
    switch (command->secrecy) {
    case REDIS_SHOW_ALL:
        break;
    case REDIS_SHOW_UNTIL_KEYWORD:
        // The password may be in the same word, as in "requirepass=x".
        if (announces_password(word) && !redis_is_name(word)) {
            hide_rest(command);
            return;
        }
        if (is_cut || announces_password(word))
            command->secrecy = REDIS_SHOW_NONE;
        break;
    case REDIS_SHOW_NUMBER:
        if (word.length != 1 || !bytes_to_count(word, &number)) {
            hide_rest(command);
            return;
        }
        command->secrecy = REDIS_SHOW_NONE;
        break;
    case REDIS_SHOW_ONE:
        command->secrecy = REDIS_SHOW_NONE;
        break;
    case REDIS_SHOW_NONE:
    case REDIS_HAS_HIDDEN:
        hide_rest(command);
        return;
    }
    show(command, word, is_cut);
}

static enum redis_kind reply_kind(struct bytes mode)
{
    if (bytes_are_word(mode, "on"))
        return REDIS_REPLY_ON;
    if (bytes_are_word(mode, "off"))
        return REDIS_REPLY_OFF;
    return bytes_are_word(mode, "skip") ? REDIS_REPLY_SKIP : REDIS_ORDINARY;
}

void redis_command_add(struct redis_command *command, struct bytes word, bool is_cut)
{
    struct text *shape = &command->open->request.shape;
    uint64_t index = command->words++;
    if (index > (command->has_subcommand ? 1 : 0)) {
        if (command->has_subcommand && strcmp(text_string(shape), "CLIENT REPLY") == 0)
            command->kind = index == 2 ? reply_kind(word) : REDIS_ORDINARY;
        add_argument(command, word, is_cut);
        return;
    }
    // It may be a whole command line that was sent as one word, password included.
    if (is_cut || !redis_is_name(word)) {
        if (index == 0)
            text_add(shape, UNKNOWN_SHAPE);
        hide_rest(command);
        return;
    }
    show(command, word, false);
    add_to_shape(command, word);
    if (index == 0) {
        const struct special_command *special = look_up(word);
        command->kind = special->kind;
        // The answer that would call it unknown may never be seen.
        command->secrecy = resembles_auth(word) ? REDIS_SHOW_NONE : special->secrecy;
        command->has_subcommand = special->has_subcommand;
    } else if (command->secrecy == REDIS_SHOW_UNTIL_KEYWORD && announces_password(word)) {
        command->secrecy = REDIS_SHOW_NONE;
    } else if (strcmp(text_string(shape), "REPLCONF ACK") == 0) {
        command->kind = REDIS_NEVER_ANSWERED;
    }
}

// Takes one character between quotes, where a backslash may start an escape.
static char take_quoted(struct bytes *line, char quote)
{
    static const char letters[] = "nrtba", meanings[] = "\n\r\t\b\a";
    const char *at = line->data;
    if (at[0] != '\\' || line->length < 2 || (quote == '\'' && at[1] != '\'')) {
        *line = bytes_after(*line, 1);
        return at[0];
    }
    if (line->length >= 4 && at[1] == 'x' && isxdigit((uint8_t)at[2]) && isxdigit((uint8_t)at[3])) {
        *line = bytes_after(*line, 4);
        return (char)strtol((char[]){at[2], at[3], '\0'}, NULL, 16);
    }
    *line = bytes_after(*line, 2);
    const char *letter = memchr(letters, at[1], sizeof(letters) - 1);
    return *(letter ? &meanings[letter - letters] : &at[1]);
}

static size_t take_inline_word(struct bytes *line, char word[static MAX_REQUEST_TEXT])
{
    size_t length = 0;
    char quote = 0;
    while (line->length && (quote || !isspace((uint8_t)line->data[0]))) {
        char byte = line->data[0];
        if (quote ? byte == quote : byte == '"' || byte == '\'') {
            quote = (char)(quote ? 0 : byte);
            *line = bytes_after(*line, 1);
            continue;
        }
        if (quote)
            byte = take_quoted(line, quote);
        else
            *line = bytes_after(*line, 1);
        if (length < MAX_REQUEST_TEXT)
            word[length++] = byte;
    }
    return length;
}

void redis_command_add_inline(struct redis_command *command, struct bytes line)
{
    char word[MAX_REQUEST_TEXT];
    while (line.length) {
        if (isspace((uint8_t)line.data[0]))
            line = bytes_after(line, 1);
        else
            redis_command_add(command, (struct bytes){word, take_inline_word(&line, word)}, false);
    }
}

static bool is_code(struct bytes word)
{
    for (size_t i = 0; i < word.length; i++)
        if (!isupper((uint8_t)word.data[i]))
            return false;
    return word.length >= 2 && word.length <= MAX_CODE;
}

// The server does not know the command, so it may be a misspelt one that takes a password.
static void hide_unknown_command(struct app_request *request)
{
    const char *space = strchr(text_string(&request->text), ' ');
    if (space) {
        request->text.length = (size_t)(space - request->text.data);
        text_add(&request->text, " " HIDDEN_MARK);
    }
    text_clear(&request->shape);
    text_add(&request->shape, UNKNOWN_SHAPE);
    text_add(&request->message, "unknown command");
}

void redis_set_error(struct app_request *request, struct bytes error, bool has_secret)
{
    struct bytes message = error, code = bytes_take_until(&message, " ");
    if (is_code(code)) {
        message = bytes_after(message, MIN(message.length, 1));
    } else {
        code = (struct bytes)NAME("ERR");
        message = error;
    }
    request_text_add(&request->code, code.data, code.length);
    if (bytes_begin_with_word(message, "unknown command") ||
        bytes_begin_with_word(message, "unknown subcommand"))
        hide_unknown_command(request);
    else if ((has_secret && !bytes_are_word(code, "wrongpass")) ||
             bytes_hold_word(message, "acl setuser"))
        text_add(&request->message, HIDDEN_MARK);
    else
        request_text_add(&request->message, message.data, message.length);
}
