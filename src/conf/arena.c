#include "conf/arena.h"

#include <stdalign.h>
#include <string.h>

#include "spliced/base/text.h"

// ASan sees only whole chunks, so tell it where each allocation ends. In other builds these macros
// are empty.
#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)0)
#endif

#define CHUNK_SIZE (16 * KIB)

struct arena_chunk {
    struct arena_chunk *next;
    size_t size, used;
    alignas(max_align_t) char bytes[];
};

void *arena_take(struct arena *arena, size_t wanted)
{
    // Leave at least one byte between allocations, so that ASan catches an overrun.
    size_t size = roundup(wanted + 1, alignof(max_align_t));
    struct arena_chunk *chunk = arena->chunks;
    if (!chunk || chunk->size - chunk->used < size) {
        bool is_large = size > CHUNK_SIZE / 4;
        size_t room = is_large ? size : CHUNK_SIZE;
        // A large allocation gets its own chunk, linked second, so the current chunk stays in use.
        struct arena_chunk **link = is_large && chunk ? &chunk->next : &arena->chunks;
        chunk = calloc(1, sizeof(*chunk) + room);
        if (!chunk) {
            arena->failed = true;
            return NULL;
        }
        ASAN_POISON_MEMORY_REGION(chunk->bytes, room);
        chunk->size = room;
        chunk->next = *link;
        *link = chunk;
    }
    char *piece = chunk->bytes + chunk->used;
    chunk->used += size;
    ASAN_UNPOISON_MEMORY_REGION(piece, wanted);
    return piece;
}

char *arena_copy(struct arena *arena, const void *bytes, size_t length)
{
    char *copy = arena_take(arena, length + 1);
    return copy ? memcpy(copy, bytes, length) : NULL;
}

char *arena_string(struct arena *arena, const char *string)
{
    return arena_copy(arena, string, strlen(string));
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
    AUTO_TEXT struct text text = {0};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&text, format, arguments);
    va_end(arguments);
    arena->failed |= text.failed;
    return text.failed ? NULL : arena_string(arena, text_string(&text));
}

void *arena_append(struct arena *arena, void *array, size_t *count, size_t size)
{
    char **elements = array;
    // The capacity is always the next power of two, so it needs no field.
    if (powerof2(*count)) {
        char *grown = arena_take(arena, MAX(*count * 2, 1) * size);
        if (!grown)
            return NULL;
        if (*count)
            memcpy(grown, *elements, *count * size);
        *elements = grown;
    }
    return *elements + (*count)++ * size;
}

static void free_chunks(struct arena_chunk **link)
{
    while (*link) {
        struct arena_chunk *chunk = *link;
        *link = chunk->next;
        free(chunk);
    }
}

void arena_reset(struct arena *arena)
{
    struct arena_chunk *kept = arena->chunks;
    if (!kept)
        return;
    free_chunks(&kept->next);
    ASAN_UNPOISON_MEMORY_REGION(kept->bytes, kept->used);
    memset(kept->bytes, 0, kept->used);
    ASAN_POISON_MEMORY_REGION(kept->bytes, kept->used);
    kept->used = 0;
}

void arena_free(struct arena *arena)
{
    free_chunks(&arena->chunks);
}
