// Memory that is freed all at once. A zeroed arena is empty. What it hands out is zeroed; when
// memory runs out it returns NULL and sets `failed`.
#pragma once

#include "spliced/base/basics.h"

struct arena {
    struct arena_chunk *chunks;
    bool failed;
};

void *arena_take(struct arena *arena, size_t wanted);

// Adds a NUL.
char *arena_copy(struct arena *arena, const void *bytes, size_t length);
char *arena_string(struct arena *arena, const char *string);
char *arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2);

// Adds an element to an array that only this function has grown, and returns it. `array` is the
// address of the array's pointer, since the array may move.
void *arena_append(struct arena *arena, void *array, size_t *count, size_t size);

// Takes everything back, but keeps a chunk for reuse.
void arena_reset(struct arena *arena);
void arena_free(struct arena *arena);
