// The process's descriptors as a whole, around a fork or an exec.
#pragma once

#include "spliced/base/text.h"

// `list` holds ints. Lets them outlive an exec. Returns 0 or a negative errno.
int descriptors_keep_on_exec(const struct text *list);

// Makes all close on exec, but for the streams that the process started with.
void descriptors_close_all_on_exec(void);

// Closes all but the standard streams and those in `list`, which it sorts.
void descriptors_close_others(struct text *list);

// A file in memory with these bytes, or a negative errno.
int memory_file_new(const char *name, struct bytes content);

// Makes these bytes its content. Returns 0 or a negative errno.
int memory_file_write(int fd, struct bytes content);

// Adds its whole content, wherever the descriptor stands. Returns 0 or a negative errno.
int memory_file_read(int fd, struct text *content);
