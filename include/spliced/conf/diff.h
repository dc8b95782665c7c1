// What differs between two confs, as -T prints them. No text here holds a secret.
#pragma once

#include "spliced/conf/conf.h"

#define CONF_DIFF_LIMIT 100

enum diff_action {
    DIFF_ADDED,
    DIFF_REMOVED,
    DIFF_CHANGED,
    DIFF_REORDERED,
};

struct conf_difference {
    enum diff_action action;
    const char *kind;        // "listener", "upstream", "server" or "setting"
    struct text block;       // as in "upstream web"; empty at the top level
    struct text from, to;    // the old and the new line; empty if there is none
    struct text description; // all of the above, for a person
};

// Starts zeroed.
struct conf_diff {
    struct conf_difference *items; // removals come first
    size_t count;                  // at most CONF_DIFF_LIMIT
    size_t omitted;
};

// Returns 0 or -ENOMEM. Call conf_diff_free either way.
int conf_diff_make(struct conf_diff *diff, const struct conf *old, const struct conf *new);
void conf_diff_free(struct conf_diff *diff);

const char *diff_action_word(enum diff_action action);
