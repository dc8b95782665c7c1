// Splits a source into statements and words. It removes quotes and expands ${...}.
#pragma once

#include "conf/syntax/source.h"

struct word {
    const char *text; // NUL-terminated, but may hold NULs too
    size_t length;
    size_t key_length;  // of the bare `key` in key=value; 0 if there is none
    const char *secret; // if the word uses ${file:}: its unexpanded form, which is safe to show
    struct conf_location location;
    bool is_bad;          // the lexer has reported an error in it
    bool has_bare_escape; // it has \n or the like outside quotes, where that is not an escape
};

enum statement_kind {
    STATEMENT_WORDS,
    STATEMENT_CLOSE, // }
    STATEMENT_END,   // of the source, or of a load that has stopped
};

// Its words live until the next statement is read, from any source.
struct statement {
    enum statement_kind kind;
    struct conf_location location;
    struct word *words;
    size_t count; // 0 for a stray {
    bool opens_block;
    bool is_garbled; // after an error, it is unclear where the words end
    bool is_cut;     // an unclosed quote or ${ has consumed the rest of the line
    struct unquoted_secret *follows_secret; // an earlier one on its line, or NULL
};

struct lexer {
    struct loader *loader;
    const struct source *source;
    const char *at, *end;
    unsigned line, column;
    struct statement statement;
    bool repeats; // makes lexer_next return the same statement once more
    struct text word;
    struct unquoted_secret *unquoted_secret; // the first on the current line, or NULL
};

struct lexer lexer_start(struct loader *loader, const struct source *source);
const struct statement *lexer_next(struct lexer *lexer);
void lexer_free(struct lexer *lexer);

// Shared by the lexer's files.
struct conf_location lexer_location(struct lexer *lexer);
void lexer_advance(struct lexer *lexer);
bool lexer_at_line_end(const struct lexer *lexer);
bool lexer_at_word_end(const struct lexer *lexer);
bool lexer_skip_continuation(struct lexer *lexer);
void lexer_skip_blanks(struct lexer *lexer);
void lexer_read_word(struct lexer *lexer, struct word *word);
