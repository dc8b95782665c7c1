// Rows that arrive in any order, to be read back by number. The first few thousand stay in memory;
// the rest go to unlinked files in $TMPDIR. A zeroed spool is empty.
#pragma once

#include <stdio.h>

#include "spliced/base/json.h"

#define SPOOL_IN_MEMORY 4096

struct spool {
    json_t *first[SPOOL_IN_MEMORY];
    FILE *rows, *index;
    uint64_t rows_length;
};

// Takes over `row`, which is NULL if memory ran out. Returns 0 or a negative errno.
int spool_put(struct spool *spool, uint64_t number, json_t *row);

// Returns a row, or NULL on failure. Call it once for each row, after the last spool_put.
json_t *spool_take(struct spool *spool, uint64_t number);

const char *spool_folder(void);
void spool_free(struct spool *spool);
