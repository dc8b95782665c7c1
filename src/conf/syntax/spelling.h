// Quoting, keyword comparison, and suggestions for typos.
#pragma once

#include "spliced/base/text.h"

// Appends bytes, escaped for use between quotes. The characters in `special` are escaped too.
void spell_escaped(struct text *out, const char *bytes, size_t length, const char *special);

// Appends a word that parses back to `value`, in quotes only if it needs them.
void spell_word(struct text *out, const char *value);

// Ignores letter case, and treats `_` as `-`.
bool spell_is_keyword(const char *typed, size_t length, const char *keyword);

// Finds the candidate closest to a mistyped word. Set `typed` and `length`, offer each candidate,
// then read `best`, which is NULL if none was close.
struct nearest {
    const char *typed;
    size_t length;
    const char *best;
    size_t distance;
};

// Returns true if the candidate is the best so far.
bool nearest_offer(struct nearest *nearest, const char *candidate);
