// An allocator whose memory is freed all at once. A zeroed arena is empty. Allocations are zeroed.
// When memory runs out, a call returns NULL and sets `failed`.
#pragma once

#include "spliced/base/basics.h"

struct arena {
    struct arena_chunk *chunks;
    bool failed;
};

void *arena_take(struct arena *arena, size_t wanted);

// These add a terminating NUL.
char *arena_copy(struct arena *arena, const void *bytes, size_t length);
char *arena_string(struct arena *arena, const char *string);
char *arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2);

// Appends an element to an array, and returns the element. Only this function may grow the array.
// `array` is the address of the array's pointer, because the array may move.
void *arena_append(struct arena *arena, void *array, size_t *count, size_t size);

// Frees every allocation, but keeps one chunk for reuse.
void arena_reset(struct arena *arena);
void arena_free(struct arena *arena);
