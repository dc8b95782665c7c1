#pragma once

#include <sys/types.h>

#include "spliced/base/basics.h"

#define CHILD_MAX_DESCRIPTORS 5

// Runs a program in a process group of its own, with no signal blocked or ignored. `fds` become its
// descriptors from 0 on, and -1 among them is /dev/null. Returns 0 or a negative errno.
int child_spawn(pid_t *pid, const char *program, char *const *arguments, char *const *environment,
                const int *fds, int count);

// The same for a program that is not ours, and that may use select(2) or close every possible
// descriptor. It gets the limit that we were started with or, if that was at its maximum, 1024.
int child_spawn_limited(pid_t *pid, const char *program, char *const *arguments,
                        char *const *environment, const int *fds, int count);

// Before the limit is raised, and before any thread starts. The variable carries it through
// upgrades.
void child_remember_descriptor_limit(void);
#define CHILD_LIMIT_VARIABLE "SPLICED_FIRST_DESCRIPTOR_LIMIT"
