// Ranked groups as a table, or as JSON.
#pragma once

#include "ctl/requests/format.h"
#include "ctl/requests/groups.h"

enum grouping {
    BY_SHAPE,
    BY_CLIENT,
    BY_SERVER,
    GROUPING_COUNT,
};

extern const char *const grouping_words[GROUPING_COUNT];

// Adds a heading and at most `max_rows` more lines.
void digest_add_table(struct text *out, const struct groups *groups, enum grouping by,
                      const struct style *style, size_t max_rows);

json_t *digest_json(const struct groups *groups, enum grouping by);
