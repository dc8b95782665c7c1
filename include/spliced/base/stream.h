// A stream is a descriptor that the process started with, named by a path such as /dev/stdout or
// /dev/fd/3. Opening such a path fails for a socket, and after a change of user. So we use the
// descriptor itself.
#pragma once

#include "spliced/base/basics.h"

// The descriptor that the path names, also through symbolic links, or -1.
int stream_number(const char *path);

// The same, if the process started with that descriptor open for writing. The caller must not close
// it. Returns -EBADF for any other descriptor, or -ENOENT if the caller should open the path by
// name.
int stream_for_writing(const char *path);

// Lists the streams in an environment variable, which survives upgrades. Call at a first start,
// before anything is opened.
void streams_record(void);

// Reads that list. Call before any thread starts.
void streams_load(void);

// Clears close-on-exec on the listed descriptors.
void streams_keep_on_exec(void);
