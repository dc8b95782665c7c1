// The tables of the full-screen `top`: their columns, and their rows for a sample.
#pragma once

#include "ctl/commands/sampler.h"
#include "ctl/ui/table.h"

enum view {
    VIEW_CLIENTS,
    VIEW_SERVERS,
    VIEW_CONNECTIONS,
    VIEW_LISTENERS,
    VIEW_STATUS, // text, not a table
    VIEW_COUNT,
};

// The `column` that stands for IN/S plus OUT/S.
#define SORT_BY_TRAFFIC SIZE_MAX

// Numbers go from high to low and text from A to Z, unless reversed.
struct sort {
    size_t column;
    bool is_reversed;
};

// Which rows to show.
struct row_choice {
    const char *search;    // a part of any text cell, in either case; "" for all rows
    enum view parent_view; // with `parent`, only the connections of that row of this view
    json_t *parent;
    struct sort sort;
};

const char *view_title(enum view view);
const struct column *view_columns(enum view view);
bool column_is_text(const struct column *column);

// Returns a new array, or NULL if out of memory. Each row has a "key" that names it in every
// sample.
json_t *view_rows(enum view view, const struct sampler *sampler, const struct row_choice *choice);
