// Which descriptors survive a fork or an exec, and files in memory.
#pragma once

#include "spliced/base/text.h"

// Clears close-on-exec on each descriptor in `list`, which holds ints. Returns 0 or a negative
// errno.
int descriptors_keep_on_exec(const struct text *list);

// Sets close-on-exec on every descriptor, except the streams that the process started with.
void descriptors_close_all_on_exec(void);

// Closes all but the standard streams and those in `list`, which it sorts.
void descriptors_close_others(struct text *list);

// Creates a file in memory with this content. Returns its descriptor or a negative errno.
int memory_file_new(const char *name, struct bytes content);

// Replaces the file's content. Returns 0 or a negative errno.
int memory_file_write(int fd, struct bytes content);

// Adds the whole file to `content`, whatever the file offset is. Returns 0 or a negative errno.
int memory_file_read(int fd, struct text *content);
