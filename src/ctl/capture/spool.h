// Rows that arrive in any order, to be read back by number. The first few thousand stay in memory;
// the rest go to nameless files in $TMPDIR. A zeroed spool is empty.
#pragma once

#include <stdio.h>

#include "spliced/base/json.h"

#define SPOOL_IN_MEMORY 4096

struct spool {
    json_t *first[SPOOL_IN_MEMORY];
    FILE *rows, *index;
    uint64_t rows_length;
};

// Takes over `row`, which may be NULL for want of memory. Returns 0 or a negative errno.
int spool_put(struct spool *spool, uint64_t number, json_t *row);

// Gives a row that was put, once, when all are in. NULL means failure.
json_t *spool_take(struct spool *spool, uint64_t number);

const char *spool_folder(void);
void spool_free(struct spool *spool);
