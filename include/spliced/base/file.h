// Small files, such as those in /proc and /sys.
#pragma once

#include <sys/stat.h>

#include "spliced/base/basics.h"

// Reads the file's start as a string. Returns its length or a negative errno.
ssize_t file_read_start(const char *path, char *buffer, size_t size);

// The number that the file begins with, or `fallback`.
uint64_t file_read_number(const char *path, uint64_t fallback);

// The part of the path after the last slash.
static inline const char *file_base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static inline bool file_is_same(const struct stat *one, const struct stat *other)
{
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}
