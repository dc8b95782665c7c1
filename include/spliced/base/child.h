// Starting other programs.
#pragma once

#include <sys/types.h>

#include "spliced/base/basics.h"

#define CHILD_MAX_DESCRIPTORS 5

// Runs a program in its own process group, with no signal blocked or ignored. `fds` become its
// descriptors 0, 1 and so on; -1 stands for /dev/null. Returns 0 or a negative errno.
int child_spawn(pid_t *pid, const char *program, char *const *arguments, char *const *environment,
                const int *fds, int count);

// The same, with a low descriptor limit. A foreign program may use select(2), or close every
// possible descriptor. It gets the soft limit that we were started with, or 1024 if that was
// already the hard limit.
int child_spawn_limited(pid_t *pid, const char *program, char *const *arguments,
                        char *const *environment, const int *fds, int count);

// Call before the limit is raised, and before any thread starts. The environment variable keeps the
// limit across upgrades.
void child_remember_descriptor_limit(void);
#define CHILD_LIMIT_VARIABLE "SPLICED_FIRST_DESCRIPTOR_LIMIT"
