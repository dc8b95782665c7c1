// Cuts a source into statements and words, undoing quotes and expanding ${...} on the way.
#pragma once

#include "conf/syntax/source.h"

struct word {
    const char *text; // NUL-terminated, but may hold NULs too
    size_t length;
    size_t key_length;  // of the bare `key` in key=value; 0 if there is none
    const char *secret; // if it holds a ${file:}: the word as it would stand between quotes
    struct conf_location location;
    bool is_bad;          // the lexer has reported it
    bool has_bare_escape; // such as \n outside quotes, where it is no escape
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
    bool is_garbled; // an error has left it unclear where the words end
    bool is_cut;     // an open quote or ${ has swallowed the rest of the line
};

struct lexer {
    struct loader *loader;
    const struct source *source;
    const char *at, *end;
    unsigned line, column;
    struct statement statement;
    bool repeats; // makes the next lexer_next give the same statement again
    struct text word;
};

struct lexer lexer_start(struct loader *loader, const struct source *source);
const struct statement *lexer_next(struct lexer *lexer);
void lexer_free(struct lexer *lexer);

// What lexer.c and word.c share.
struct conf_location lexer_location(struct lexer *lexer);
void lexer_advance(struct lexer *lexer);
bool lexer_at_line_end(const struct lexer *lexer);
bool lexer_at_word_end(const struct lexer *lexer);
bool lexer_skip_continuation(struct lexer *lexer);
void lexer_read_word(struct lexer *lexer, struct word *word);
