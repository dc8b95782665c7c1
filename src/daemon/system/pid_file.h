#pragma once

#include "spliced/base/failure.h"

int pid_file_write(const char *path, struct failure *failure);

// Only if it still names this process. Takes NULL.
void pid_file_remove(const char *path);
