#pragma once

#include <sys/types.h>

#include "spliced/base/basics.h"

#define CHILD_MOST_DESCRIPTORS 5

// Runs a program in a process group of its own, with no signal blocked or ignored. `fds` become its
// descriptors from 0 on, and -1 among them is /dev/null. Returns 0 or a positive errno.
int child_spawn(pid_t *pid, const char *program, char *const *arguments, char *const *environment,
                const int *fds, int count);
