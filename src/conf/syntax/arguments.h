// Reads the words that follow a directive: values, flags and options.
#pragma once

#include "conf/syntax/table.h"

// The words of one statement that follow its directive.
struct arguments {
    struct loader *loader;
    const char *folder;
    const char *directive;
    struct conf_location location;
    struct word *next, *end;
    bool follows_secret; // the whole directive may be a part of an unquoted secret
    bool is_secret;      // its words must stay out of messages
    bool is_abandoned;   // after an error, the remaining words are not checked
};

// Stores a directive's value or values in `item`. If `is_default`, the directive is a top-level
// default for blocks, and the value goes into its note.
void arguments_read_value(struct arguments *arguments, const struct field *field, void *item,
                          bool is_default);

// Reads an item's words, flags and options.
void arguments_read_item(struct arguments *arguments, const struct shape *shape, void *item);

// If the item already has this field and may not repeat it, reports that and returns -EEXIST.
int field_check_unique(struct loader *loader, const struct field *field, const void *item,
                       struct conf_location location);
