// Reads the lines and words of text protocols.
#pragma once

#include <strings.h>

#include "spliced/base/text.h"

// The rest of a longer line is dropped.
#define MAX_LINE (64 * KIB)

#define HIDDEN_MARK "(hidden)"

static inline struct bytes bytes_after(struct bytes bytes, size_t count)
{
    return (struct bytes){bytes.data + count, bytes.length - count};
}

// These three ignore case. Each word is in lower case.
static inline bool bytes_begin_with_word(struct bytes bytes, const char *word)
{
    return bytes.length >= strlen(word) && strncasecmp(bytes.data, word, strlen(word)) == 0;
}

static inline bool bytes_are_word(struct bytes bytes, const char *word)
{
    return bytes.length == strlen(word) && bytes_begin_with_word(bytes, word);
}

bool bytes_hold_word(struct bytes bytes, const char *word);

// `words` ends with NULL.
bool bytes_are_any_word(struct bytes bytes, const char *const *words);

// Accepts 1 to 18 digits and nothing else.
bool bytes_to_count(struct bytes bytes, uint64_t *count);

// Takes the bytes before the first of `separators`, or all of them. The separator stays.
struct bytes bytes_take_until(struct bytes *bytes, const char *separators);

// Takes a line from `input`, without its line ending. Returns false when `input` ends first, and
// keeps the start in `partial`. The line is valid until the next call.
bool line_take(struct text *partial, struct bytes *input, struct bytes *line);
