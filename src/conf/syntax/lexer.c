#include "conf/syntax/lexer.h"

#include <string.h>

struct lexer lexer_start(struct loader *loader, const struct source *source)
{
    return (struct lexer){
        .loader = loader,
        .source = source,
        .at = source->bytes,
        .end = source->bytes + source->length,
        .line = 1,
        .column = 1,
    };
}

void lexer_free(struct lexer *lexer)
{
    text_free(&lexer->word);
}

struct conf_location lexer_location(struct lexer *lexer)
{
    return (struct conf_location){lexer->source->name, lexer->line, lexer->column,
                                  loader_next_sequence(lexer->loader, lexer->unquoted_secret)};
}

static bool is_line_break(char byte)
{
    return byte == '\n' || byte == '\r';
}

static bool is_blank(char byte)
{
    return byte == ' ' || byte == '\t' || byte == '\f';
}

// Steps over one byte, or one CRLF. Columns count characters, as editors do.
void lexer_advance(struct lexer *lexer)
{
    char byte = *lexer->at++;
    if (byte == '\r' && lexer->at < lexer->end && *lexer->at == '\n')
        lexer->at++;
    if (is_line_break(byte)) {
        lexer->line++;
        lexer->column = 1;
    } else if ((byte & 0xc0) != 0x80) {
        lexer->column++;
    }
}

bool lexer_at_line_end(const struct lexer *lexer)
{
    return lexer->at == lexer->end || is_line_break(*lexer->at);
}

static bool at_continuation(const struct lexer *lexer)
{
    if (*lexer->at != '\\')
        return false;
    const char *after = lexer->at + 1;
    while (after < lexer->end && is_blank(*after))
        after++;
    return after == lexer->end || is_line_break(*after);
}

bool lexer_at_word_end(const struct lexer *lexer)
{
    if (lexer_at_line_end(lexer))
        return true;
    char byte = *lexer->at;
    return is_blank(byte) || byte == ';' || byte == '{' || byte == '}' || at_continuation(lexer);
}

static void skip_to_line_end(struct lexer *lexer)
{
    while (!lexer_at_line_end(lexer))
        lexer_advance(lexer);
}

bool lexer_skip_continuation(struct lexer *lexer)
{
    if (!at_continuation(lexer))
        return false;
    skip_to_line_end(lexer);
    if (lexer->at < lexer->end)
        lexer_advance(lexer);
    return true;
}

// Skips blanks, comments and the bytes in `also`. Returns the next byte, or NUL at the end.
static char skip_space(struct lexer *lexer, const char *also)
{
    while (lexer->at < lexer->end) {
        if (is_line_break(*lexer->at) && strchr(also, *lexer->at))
            lexer->unquoted_secret = NULL;
        if (is_blank(*lexer->at) || strchr(also, *lexer->at))
            lexer_advance(lexer);
        else if (*lexer->at == '#')
            skip_to_line_end(lexer);
        else if (!lexer_skip_continuation(lexer))
            return *lexer->at;
    }
    return '\0';
}

void lexer_skip_blanks(struct lexer *lexer)
{
    skip_space(lexer, "");
}

static void read_words(struct lexer *lexer, struct statement *statement)
{
    struct loader *loader = lexer->loader;
    while (loader_is_running(loader) && skip_space(lexer, "") && !lexer_at_word_end(lexer)) {
        if (statement->count == CONF_MAX_WORDS) {
            loader_error(loader, statement->location, "this directive has more than %d words",
                         CONF_MAX_WORDS);
            loader->has_stopped = true;
            return;
        }
        struct word *word =
            arena_append(&loader->statement, &statement->words, &statement->count, sizeof(*word));
        if (word)
            lexer_read_word(lexer, word);
    }
    statement->opens_block = skip_space(lexer, "\r\n") == '{';
    if (statement->opens_block)
        lexer_advance(lexer);
}

const struct statement *lexer_next(struct lexer *lexer)
{
    struct statement *statement = &lexer->statement;
    if (!lexer->repeats) {
        arena_reset(&lexer->loader->statement);
        char first = skip_space(lexer, "\r\n;");
        *statement = (struct statement){.location = lexer_location(lexer),
                                        .follows_secret = lexer->unquoted_secret};
        if (first == '}') {
            statement->kind = STATEMENT_CLOSE;
            lexer_advance(lexer);
        } else if (first) {
            read_words(lexer, statement);
        } else {
            statement->kind = STATEMENT_END;
        }
    }
    lexer->repeats = false;
    if (!loader_is_running(lexer->loader))
        statement->kind = STATEMENT_END;
    return statement;
}
