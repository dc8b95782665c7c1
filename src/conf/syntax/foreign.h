// Hints for people who write HAProxy or nginx syntax.
#pragma once

#include "conf/syntax/lexer.h"

struct foreign_line {
    const char *theirs;    // the line's first words; `|` separates alternatives
    const char *directive; // our equivalent; NULL if there is none
    const char *advice;    // example arguments for `directive` or, without one, what to do
};

// The hint for a statement with an unknown directive, or NULL.
const struct foreign_line *foreign_line(const struct statement *statement);

// The hint for a word that is neither a value nor an option of this directive, or NULL.
const char *foreign_word(const char *directive, const struct word *word);
