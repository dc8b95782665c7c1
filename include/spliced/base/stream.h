// Paths such as /dev/stdout and /dev/fd/3, which name a descriptor that the process started with.
// Opening one fails for a socket, and after a change of user, so the descriptor itself is used.
#pragma once

#include "spliced/base/basics.h"

// The descriptor that the path names, also through symbolic links, or -1.
int stream_number(const char *path);

// The same, if the process started with it open for writing; the caller must not close it. Else
// -EBADF, or -ENOENT for a path that is to be opened by name.
int stream_for_writing(const char *path);

// At a fresh start, before anything is opened. The list is kept in the environment, for upgrades.
void streams_record(void);

// Before any thread starts.
void streams_load(void);

// Lets the recorded descriptors outlive an exec again.
void streams_keep_on_exec(void);
