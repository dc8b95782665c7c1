// TLS server names, and the patterns that match them.
#pragma once

#include "spliced/base/address.h"

// In lower case and without a trailing dot. Empty if the client sent no name.
struct server_name_text {
    char text[HOST_NAME_LONGEST + 3];
};

// An invalid host name becomes empty, so the result is always safe to show.
struct server_name_text server_name_normalize(struct bytes name);

// A pattern is a name, or `*.` and a name. Returns -EINVAL if the word is neither.
int server_name_pattern_parse(const char *word, struct server_name_text *pattern);

// `*.` matches one label or more, and never the bare domain.
bool server_name_matches(const char *pattern, const char *name);

// Turns a name or pattern into the next wider pattern: a.b.c, *.b.c, *.c. Returns whether there was
// one.
bool server_name_widen(struct server_name_text *name);
