// Reads the files that make up a conf, and resolves the paths that it names.
#pragma once

#include <sys/types.h>

#include "conf/loader.h"

struct source {
    const char *name;   // for messages; lives as long as the conf
    const char *folder; // absolute; where relative paths start
    const char *bytes;  // UTF-8 with no BOM and no NUL
    size_t length;
    const struct source *includer;
    unsigned depth;
    dev_t device;
    ino_t inode;
    struct text storage;
};

// These report their errors to the loader, and return 0 or a negative errno. Zero the source first,
// and close it even after a failure.
int source_open_main(struct loader *loader, struct source *source, const char *path);
int source_from_memory(struct loader *loader, struct source *source, const char *path,
                       const void *bytes, size_t length);
// If `secret` is not NULL, messages show it in place of the path. `includer` is NULL for a list
// file.
int source_open_include(struct loader *loader, struct source *source, const struct source *includer,
                        struct conf_location location, const char *path, const char *secret);
void source_close(struct source *source);

// Expands the pattern of an `include` into sorted paths. Returns 0 or a negative errno.
int source_match(struct loader *loader, const char *folder, const char *pattern,
                 const char ***paths, size_t *count);

// Reads a file that the conf names, but stops soon after `max` bytes. Never waits for a FIFO's
// writer. Returns 0 or a negative errno.
int source_read_named(const char *path, size_t max, struct text *contents);

// Returns an absolute path without `//` and `/./`. It keeps `..`, whose meaning depends on symbolic
// links.
char *path_absolute(struct arena *arena, const char *folder, const char *path);
char *path_folder(struct arena *arena, const char *absolute_path);
