// Reads the packet comments of our own captures: `spliced KIND key=value...`.
#pragma once

#include "spliced/base/basics.h"

bool comment_is(struct bytes comment, const char *kind);

bool comment_has(struct bytes comment, const char *key, const char *value);

bool comment_has_key(struct bytes comment, const char *key);

// Returns 0 unless the value is a number below 2^62.
uint64_t comment_number(struct bytes comment, const char *key);

// Returns the unescaped value, which the caller frees, or NULL if memory ran out.
char *comment_name(struct bytes comment, const char *key);
