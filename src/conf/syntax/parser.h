// Turns statements into items, as the table says. After an error it reads on as if the likeliest
// thing had been meant, so that one mistake makes one message.
#pragma once

#include "conf/syntax/table.h"

// Reads a source, and all that it includes, into `item`, whose shape is `shape`.
void parse_source(struct loader *loader, const struct source *source, const struct shape *shape,
                  void *item);

// The words of one statement that follow its directive.
struct arguments {
    struct loader *loader;
    const char *folder;
    const char *directive;
    struct conf_location location;
    struct word *next, *end;
    bool is_secret; // its words must stay out of messages
    bool is_lost;   // an error was reported after which the rest cannot be trusted
};

// Stores the value or values of a directive in `item`, or in the note if it is `for_heirs`.
void arguments_read_value(struct arguments *arguments, const struct field *field, void *item,
                          bool for_heirs);

// Reads an item's words, flags and options.
void arguments_read_item(struct arguments *arguments, const struct shape *shape, void *item);

// Reports a field that the item has and may not have twice, and returns whether it did.
bool report_duplicate(struct loader *loader, const struct field *field, const void *item,
                      struct conf_location location);
