// Keeps the pieces of an unquoted secret out of errors. In `password=ab;cd`, the lexer takes `cd`
// for a directive, and an error about it would show it. Nothing tells where such a secret was meant
// to end, so all errors from there to the end of the line become one that says to quote it. This
// changes only messages, and never what a conf means.
#pragma once

#include "conf/syntax/lexer.h"

// The lexer calls these around each word. `word` is the last of the lexer's statement, and needs
// only its location and key_length at first.
void unquoted_secret_before_word(struct lexer *lexer, const struct word *word);
void unquoted_secret_after_word(struct lexer *lexer, const struct word *word);
