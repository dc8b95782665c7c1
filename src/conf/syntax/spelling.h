// How words are written: quoting, comparing keywords, and finding what a typo meant.
#pragma once

#include "spliced/base/text.h"

// Adds bytes as they stand between quotes. The characters in `special` are escaped too.
void spell_escaped(struct text *out, const char *bytes, size_t length, const char *special);

// Adds a word that reads back as `value`, in quotes only if it needs them.
void spell_word(struct text *out, const char *value);

// Ignores letter case, and takes `_` for `-`.
bool spell_is_keyword(const char *typed, size_t length, const char *keyword);

// Set `typed` and `length`, offer each candidate, then read `best`: NULL if none came close.
struct nearest {
    const char *typed;
    size_t length;
    const char *best;
    size_t distance;
};

// Returns true if the candidate is the best so far.
bool nearest_offer(struct nearest *nearest, const char *candidate);
