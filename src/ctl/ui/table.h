// Aligned tables, with a JSON object for each row.
#pragma once

#include "ctl/ui/field.h"

#define MAX_COLUMNS 32

// For the options of a command that prints tables.
#define WIDE_OPTION                                                                                \
    {                                                                                              \
        "wide", NULL, "show all columns, even if lines wrap", 0                                    \
    }

// A list of these ends with a zeroed one.
struct column {
    const char *title, *path;
    enum field_kind kind;
    unsigned drop_rank; // a table that is too wide drops the highest first; 0 always stays
};

// Adds a line of titles and the first `max_rows` rows. Returns how many columns did not fit.
size_t table_add(struct text *out, const struct style *style, const struct column *columns,
                 json_t *rows, size_t max_rows);
