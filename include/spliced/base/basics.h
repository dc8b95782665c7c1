// Small macros and scope-bound clean-up, for every module.
#pragma once

#include <malloc.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define UNUSED __attribute__((unused))

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
#define CACHE_LINE 64

struct bytes {
    const char *data;
    size_t length;
};

// Reads at most 8 bytes as one number.
static inline uint64_t big_endian(struct bytes bytes)
{
    uint64_t number = 0;
    for (size_t i = 0; i < bytes.length && i < sizeof(number); i++)
        number = number << 8 | (uint8_t)bytes.data[i];
    return number;
}

// The two ends of a proxied connection. A direction is named after the side that sends it.
enum side {
    SIDE_CLIENT,
    SIDE_SERVER,
};

static inline enum side other_side(enum side side)
{
    return side == SIDE_CLIENT ? SIDE_SERVER : SIDE_CLIENT;
}

static inline const char *side_word(enum side side)
{
    return side == SIDE_CLIENT ? "client" : "server";
}

static inline void close_fd(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

// Moves a descriptor out of an AUTO_CLOSE variable.
static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

// Returns zeroed memory that is aligned to a cache line, or NULL.
static inline void *allocate_aligned(size_t size)
{
    size = (size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    void *memory = aligned_alloc(CACHE_LINE, size);
    return memory ? memset(memory, 0, size) : NULL;
}

// Returns freed memory to the kernel. musl does that by itself.
static inline void trim_heap(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

// Makes room for one more item in an array that only grows. Returns the array, which may have
// moved, or NULL. The size doubles whenever `count` is a power of two, so the caller need not store
// a capacity.
static inline void *array_with_room(void *items, size_t count, size_t size)
{
    return count & (count - 1) ? items : reallocarray(items, MAX(2 * count, 1), size);
}

// For qsort and bsearch, on items that begin with a uint64_t.
static inline int compare_leading_ids(const void *left, const void *right)
{
    uint64_t one = *(const uint64_t *)left;
    uint64_t other = *(const uint64_t *)right;
    return (one > other) - (one < other);
}

static inline void free_pointee(void *pointer)
{
    free(*(void **)pointer);
}

#define AUTO_CLOSE __attribute__((cleanup(close_fd)))
#define AUTO_FREE __attribute__((cleanup(free_pointee)))
