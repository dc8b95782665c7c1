// Where something was written in a conf. Each struct for a directive begins with these two types.
#pragma once

#include "spliced/base/failure.h"

struct conf_location {
    const char *file;
    unsigned line, column;
    unsigned sequence; // grows as the conf and its includes are read; sorts the messages
};

// Puts "file:line:column: " before the message, and returns `error`.
int conf_location_failure(struct conf_location location, int error, struct failure *failure);

// Records which fields of a directive were written, and where. Private to the conf layer.
struct conf_given;
