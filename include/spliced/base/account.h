// Users, groups and capabilities.
#pragma once

#include <sys/types.h>

#include "spliced/base/basics.h"

// These take a name or else a number, and may block. They return 0, -ENOENT or another negative
// errno. `group` gets the user's primary group, and may be NULL; a number leaves it as it is.
int account_find_user(const char *name, uid_t *user, gid_t *group);
int account_find_group(const char *name, gid_t *group);

bool account_is_in_group(gid_t group);

// Whether this thread has it in its own user namespace.
bool account_has_capability(unsigned capability);

// Whether it counts against limits of the whole machine, which ignore a user namespace's root.
bool account_has_global_capability(unsigned capability);
