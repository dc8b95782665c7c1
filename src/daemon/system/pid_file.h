// The `pid-file` directive.
#pragma once

#include "spliced/base/failure.h"

int pid_file_write(const char *path, struct failure *failure);

// Removes the file only if it still names this process. `path` may be NULL.
void pid_file_remove(const char *path);
