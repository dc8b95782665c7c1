// Splits SQL into tokens, only as far as needed to tell literals and comments from the rest.
#include "decode/sql.h"

#include <strings.h>

#include "decode/protocol.h"

#define HIDDEN "'***'"

enum token_kind {
    TOKEN_END,
    TOKEN_SPACE,
    TOKEN_COMMENT,
    TOKEN_WORD,
    TOKEN_QUOTED_NAME,
    TOKEN_STRING,
    TOKEN_NUMBER,
    TOKEN_PARAMETER,
    TOKEN_SYMBOL,
};

struct token {
    enum token_kind kind;
    const char *start, *end;
    bool follows_space;
};

struct lexer {
    enum sql_dialect dialect;
    const char *at, *end;
    bool is_in_executable_comment; // MySQL runs what stands in /*! */
};

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_letter(char c)
{
    return ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_' || (c & 0x80);
}

static bool is_space(char c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static bool is_one_of(char c, const char *set)
{
    return c && strchr(set, c);
}

static char peek(const struct lexer *lexer, size_t ahead)
{
    return (char)((size_t)(lexer->end - lexer->at) > ahead ? lexer->at[ahead] : 0);
}

static bool starts_with(const char *at, const char *end, const char *prefix)
{
    size_t length = strlen(prefix);
    return (size_t)(end - at) >= length && strncasecmp(at, prefix, length) == 0;
}

static bool take(struct lexer *lexer, const char *prefix)
{
    bool is_there = starts_with(lexer->at, lexer->end, prefix);
    lexer->at += is_there ? strlen(prefix) : 0;
    return is_there;
}

static void skip_digits(struct lexer *lexer)
{
    while (is_digit(peek(lexer, 0)))
        lexer->at++;
}

static void skip_quoted(struct lexer *lexer, bool has_escapes)
{
    char quote = *lexer->at++;
    while (lexer->at < lexer->end) {
        char c = *lexer->at++;
        if (c == quote && peek(lexer, 0) != quote)
            return;
        if ((c == quote || (c == '\\' && has_escapes)) && lexer->at < lexer->end)
            lexer->at++;
    }
}

// A string goes on in the next one if only white space parts them, and keeps its kind of escapes.
static enum token_kind lex_string(struct lexer *lexer, bool has_escapes)
{
    for (;;) {
        skip_quoted(lexer, has_escapes);
        size_t spaces = 0;
        while (is_space(peek(lexer, spaces)))
            spaces++;
        if (peek(lexer, spaces) != '\'')
            return TOKEN_STRING;
        lexer->at += spaces;
    }
}

static enum token_kind lex_line_comment(struct lexer *lexer)
{
    while (lexer->at < lexer->end && *lexer->at != '\n' &&
           (*lexer->at != '\r' || lexer->dialect == SQL_MYSQL))
        lexer->at++;
    return TOKEN_COMMENT;
}

static enum token_kind lex_block_comment(struct lexer *lexer)
{
    lexer->at += 2;
    if (lexer->dialect == SQL_MYSQL && (take(lexer, "!") || take(lexer, "M!"))) {
        skip_digits(lexer);
        lexer->is_in_executable_comment = true;
        return TOKEN_SPACE;
    }
    for (size_t depth = 1; depth && lexer->at < lexer->end;) {
        if (take(lexer, "*/"))
            depth--;
        else if (lexer->dialect == SQL_POSTGRES && take(lexer, "/*"))
            depth++;
        else
            lexer->at++;
    }
    return TOKEN_COMMENT;
}

// $1, or a string such as $tag$text$tag$.
static enum token_kind lex_dollar(struct lexer *lexer)
{
    const char *tag = lexer->at++;
    if (is_digit(peek(lexer, 0))) {
        skip_digits(lexer);
        return TOKEN_PARAMETER;
    }
    while (is_letter(peek(lexer, 0)) || is_digit(peek(lexer, 0)))
        lexer->at++;
    if (!take(lexer, "$"))
        return TOKEN_SYMBOL;
    size_t length = (size_t)(lexer->at - tag);
    const char *closing = memmem(lexer->at, (size_t)(lexer->end - lexer->at), tag, length);
    lexer->at = closing ? closing + length : lexer->end;
    return TOKEN_STRING;
}

// Letters belong to it, as in 0x1f and 1e-9.
static enum token_kind lex_number(struct lexer *lexer)
{
    for (lexer->at++;; lexer->at++) {
        char c = peek(lexer, 0);
        bool is_exponent_sign = (c == '-' || c == '+') && (lexer->at[-1] | 0x20) == 'e';
        if (!is_digit(c) && !is_letter(c) && c != '.' && !is_exponent_sign)
            return TOKEN_NUMBER;
    }
}

static enum token_kind lex_word(struct lexer *lexer)
{
    bool is_mysql = lexer->dialect == SQL_MYSQL;
    char first = *lexer->at;
    if (peek(lexer, 1) == '\'' && is_one_of(first, is_mysql ? "bBxXnN" : "bBxXnNeE")) {
        lexer->at++;
        return lex_string(lexer, is_mysql || (first | 0x20) == 'e');
    }
    if (!is_mysql && (first | 0x20) == 'u' && peek(lexer, 1) == '&' && peek(lexer, 2) == '\'') {
        lexer->at += 2;
        return lex_string(lexer, false);
    }
    while (lexer->at < lexer->end &&
           (is_letter(*lexer->at) || is_digit(*lexer->at) || *lexer->at == '$'))
        lexer->at++;
    return TOKEN_WORD;
}

static enum token_kind lex(struct lexer *lexer)
{
    if (lexer->at == lexer->end)
        return TOKEN_END;
    bool is_mysql = lexer->dialect == SQL_MYSQL;
    char c = *lexer->at, next = peek(lexer, 1);
    if (is_space(c)) {
        lexer->at++;
        return TOKEN_SPACE;
    }
    if (is_letter(c))
        return lex_word(lexer);
    if (is_digit(c) || (c == '.' && is_digit(next)))
        return lex_number(lexer);
    if (c == '\'' || (c == '"' && is_mysql))
        return lex_string(lexer, is_mysql);
    if (c == (is_mysql ? '`' : '"')) {
        skip_quoted(lexer, false);
        return TOKEN_QUOTED_NAME;
    }
    if (c == '$' && !is_mysql)
        return lex_dollar(lexer);
    if ((c == '#' && is_mysql) ||
        (c == '-' && next == '-' && (!is_mysql || (uint8_t)peek(lexer, 2) <= ' ')))
        return lex_line_comment(lexer);
    if (c == '/' && next == '*')
        return lex_block_comment(lexer);
    if (lexer->is_in_executable_comment && take(lexer, "*/")) {
        lexer->is_in_executable_comment = false;
        return TOKEN_SPACE;
    }
    lexer->at++;
    return c == '?' && is_mysql ? TOKEN_PARAMETER : TOKEN_SYMBOL;
}

// The next token that is neither white space nor a comment.
static struct token next_token(struct lexer *lexer)
{
    for (bool follows_space = false;; follows_space = true) {
        const char *start = lexer->at;
        enum token_kind kind = lex(lexer);
        if (kind != TOKEN_SPACE && kind != TOKEN_COMMENT)
            return (struct token){kind, start, lexer->at, follows_space};
    }
}

static bool is_symbol(struct token token, const char *symbols)
{
    return token.kind == TOKEN_SYMBOL && is_one_of(*token.start, symbols);
}

// `words` is in lower case, with a space after each word.
static bool is_word(struct token token, const char *words)
{
    if (token.kind != TOKEN_WORD)
        return false;
    size_t length = (size_t)(token.end - token.start);
    while (*words) {
        size_t same = 0;
        while (same < length && (token.start[same] | 0x20) == words[same])
            same++;
        if (same == length && words[same] == ' ')
            return true;
        while (*words++ != ' ')
            ;
    }
    return false;
}

// After "://". The @ may have been cut off.
static bool url_has_password(const char *at, const char *end)
{
    bool has_colon = false;
    for (; at < end && !is_one_of(*at, "@/") && !is_space(*at); at++)
        has_colon |= *at == ':';
    return has_colon && (at == end || *at == '@');
}

static bool secret_starts_at(const char *at, const char *end)
{
    switch (*at | 0x20) {
    case 'p':
        return ((at[1] | 0x20) == 'a' &&
                (starts_with(at, end, "passw") || starts_with(at, end, "passphrase"))) ||
               ((at[1] | 0x20) == 'w' && starts_with(at, end, "pwd"));
    case 'i':
        return (at[1] | 0x20) == 'd' && starts_with(at, end, "identified");
    case 's':
        return ((at[2] | 0x20) == 'c' && starts_with(at, end, "secret")) ||
               ((at[2] | 0x20) == 't' && starts_with(at, end, "sst_auth"));
    case 'd':
        return (at[1] | 0x20) == 'b' && starts_with(at, end, "dblink");
    case 'c':
        return (at[2] | 0x20) == 'y' && starts_with(at, end, "crypt") &&
               (end - at == 5 || is_one_of(at[5], "(_ "));
    case ':':
        return starts_with(at, end, "://") && url_has_password(at + 3, end);
    default:
        return false;
    }
}

// Searches strings and comments too, because SQL can be nested in them. NULL if there is none.
static const char *find_secret(struct bytes text)
{
    for (size_t i = 0; i + 3 <= text.length; i++)
        if (secret_starts_at(text.data + i, text.data + text.length))
            return text.data + i;
    return NULL;
}

bool sql_mentions_secret(struct bytes text)
{
    return find_secret(text) != NULL;
}

// Finds a password that lacks its single quotes, which is a common mistake.
struct password_finder {
    struct token previous;
    bool is_about_account;
};

static bool is_bare_password(struct password_finder *finder, struct token token)
{
    struct token previous = finder->previous;
    if (is_symbol(token, "=("))
        return false;
    finder->previous = token;
    if (is_symbol(token, ";"))
        finder->is_about_account = false;
    else if (is_word(token, "identified ") ||
             (is_word(previous, "create alter change ") &&
              is_word(token, "role user group master replication ")) ||
             (is_word(previous, "set ") && is_word(token, "password ") &&
              !finder->is_about_account))
        finder->is_about_account = true;
    else if (token.kind == TOKEN_NUMBER && previous.kind == TOKEN_WORD)
        return (finder->is_about_account && is_word(previous, "by as using ")) ||
               sql_mentions_secret(
                   (struct bytes){previous.start, (size_t)(previous.end - previous.start)});
    else if (token.kind == TOKEN_WORD || token.kind == TOKEN_QUOTED_NAME)
        return finder->is_about_account && is_word(previous, "password by ") &&
               !is_word(token, "null password random expire history reuse require for where ");
    return false;
}

static void add_span(struct text *text, const char *start, const char *end)
{
    request_text_add(text, start, (size_t)(end - start));
}

static void add_string(struct text *text, const char *string)
{
    request_text_add(text, string, strlen(string));
}

// Hides every string and comment from the first mention of a secret on. That hides more than the
// passwords, but needs no list of the statements that take one.
static void add_without_secrets(struct lexer lexer, const char *secret, struct text *text)
{
    struct password_finder finder = {0};
    while (lexer.at < lexer.end && text->length <= MAX_REQUEST_TEXT) {
        struct token token = {.start = lexer.at};
        token.kind = lex(&lexer);
        token.end = lexer.at;
        bool is_blank = token.kind == TOKEN_SPACE || token.kind == TOKEN_COMMENT;
        bool is_password = !is_blank && is_bare_password(&finder, token);
        if (token.end > secret && token.kind == TOKEN_COMMENT)
            add_string(text, "/***/");
        else if (token.end > secret && (token.kind == TOKEN_STRING || is_password))
            add_string(text, HIDDEN);
        else
            add_span(text, token.start, token.end);
    }
}

static bool is_value(struct token token, struct token previous)
{
    if (token.kind != TOKEN_WORD)
        return token.kind == TOKEN_STRING || token.kind == TOKEN_NUMBER ||
               token.kind == TOKEN_PARAMETER;
    if (is_word(token, "null "))
        return is_symbol(previous, "(,=[");
    return is_word(token, "true false ") && !is_word(previous, "is not ");
}

// Whether a minus after this token is a sign, not a subtraction.
static bool expects_operand(struct token previous)
{
    if (previous.kind == TOKEN_SYMBOL)
        return !is_symbol(previous, ")]");
    return previous.kind == TOKEN_END ||
           is_word(previous, "select where and or not between case when then else limit offset "
                             "default interval return having on by to ");
}

// Moves past the closing bracket, if only values come before it.
static bool skip_value_list(struct lexer *lexer)
{
    struct lexer ahead = *lexer;
    struct token previous = {0};
    for (;;) {
        struct token token = next_token(&ahead);
        if (token.kind == TOKEN_END || is_symbol(token, ")]"))
            break;
        bool is_type = token.kind == TOKEN_WORD && is_symbol(previous, ":");
        if (!is_value(token, previous) && !is_symbol(token, ",-+:") && !is_type)
            return false;
        previous = token;
    }
    if (previous.kind == TOKEN_END)
        return false;
    *lexer = ahead;
    return true;
}

// Moves past each `, (...)`. Returns whether there was one.
static bool skip_rows(struct lexer *lexer)
{
    for (bool has_skipped = false;; has_skipped = true) {
        struct lexer ahead = *lexer;
        if (!is_symbol(next_token(&ahead), ","))
            return has_skipped;
        struct token token = next_token(&ahead);
        if (token.kind != TOKEN_END && !is_symbol(token, "("))
            return has_skipped;
        for (size_t depth = 1; depth && token.kind != TOKEN_END;) {
            token = next_token(&ahead);
            depth += is_symbol(token, "(");
            depth -= is_symbol(token, ")");
        }
        *lexer = ahead;
    }
}

// Collects small pieces, since adding each to a text would take most of the time.
struct shape_writer {
    struct text *shape;
    size_t length;
    unsigned placeholders;
    char pending[256];
};

static void flush(struct shape_writer *writer)
{
    request_text_add(writer->shape, writer->pending, writer->length);
    writer->length = 0;
}

static void put(struct shape_writer *writer, const char *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (writer->length == sizeof(writer->pending))
            flush(writer);
        writer->pending[writer->length++] = bytes[i];
    }
}

// Parameters are numbered anew too, or those after a folded list would depend on its length.
static void put_placeholder(struct shape_writer *writer, enum sql_dialect dialect)
{
    char digits[12];
    size_t start = sizeof(digits);
    if (dialect == SQL_POSTGRES)
        for (unsigned rest = ++writer->placeholders; rest; rest /= 10)
            digits[--start] = (char)('0' + rest % 10);
    digits[--start] = dialect == SQL_POSTGRES ? '$' : '?';
    put(writer, digits + start, sizeof(digits) - start);
}

static void add_shape(struct lexer lexer, bool has_secret, struct text *shape)
{
    struct shape_writer writer = {.shape = shape};
    struct password_finder finder = {0};
    struct token previous = {0};
    size_t row_depth = 0; // of brackets, inside the first row of VALUES
    while (shape->length <= MAX_REQUEST_TEXT) {
        struct token token = next_token(&lexer);
        struct lexer ahead = lexer;
        if (token.kind == TOKEN_END ||
            (is_symbol(token, ";") && next_token(&ahead).kind == TOKEN_END))
            break;
        if (token.follows_space && previous.kind != TOKEN_END)
            put(&writer, " ", 1);
        if (is_symbol(token, "-") && expects_operand(previous) &&
            next_token(&ahead).kind == TOKEN_NUMBER) {
            lexer = ahead;
            token.kind = TOKEN_NUMBER;
        }
        if ((has_secret && is_bare_password(&finder, token)) || is_value(token, previous)) {
            put_placeholder(&writer, lexer.dialect);
        } else if (is_symbol(token, "([") && is_word(previous, "in array ") &&
                   skip_value_list(&lexer)) {
            put(&writer, *token.start == '(' ? "(...)" : "[...]", strlen("(...)"));
            token.kind = TOKEN_PARAMETER;
        } else {
            put(&writer, token.start, (size_t)(token.end - token.start));
            if (is_symbol(token, "(") && (row_depth || is_word(previous, "values value ")))
                row_depth++;
            else if (row_depth && is_symbol(token, ")") && --row_depth == 0 && skip_rows(&lexer))
                put(&writer, ", ...", strlen(", ..."));
        }
        previous = token;
    }
    flush(&writer);
}

bool sql_describe(enum sql_dialect dialect, struct bytes sql, struct text *text, struct text *shape)
{
    if (sql.length == 0)
        return false;
    struct lexer lexer = {.dialect = dialect, .at = sql.data, .end = sql.data + sql.length};
    const char *secret = find_secret(sql);
    if (secret)
        add_without_secrets(lexer, secret, text);
    else
        request_text_add(text, sql.data, sql.length);
    add_shape(lexer, secret != NULL, shape);
    return secret != NULL;
}
