// How to write what people bring from the confs of HAProxy and nginx.
#pragma once

#include "conf/syntax/lexer.h"

struct foreign_line {
    const char *theirs;    // the line's first words; `|` parts alternatives
    const char *directive; // ours; NULL if there is none
    const char *advice;    // what follows our directive or, without one, what to do
};

// For a statement whose directive is unknown. NULL if other proxies do not have it either.
const struct foreign_line *foreign_line(const struct statement *statement);

// What to do about a word that this directive takes neither as a value nor as an option, or NULL.
const char *foreign_word(const char *directive, const struct word *word);
