// Users, groups and capabilities.
#pragma once

#include <sys/types.h>

#include "spliced/base/basics.h"

// Both take a name or a number, and may block. They return 0, -ENOENT or another negative errno.
// account_find_user stores the primary group in `group`, unless `group` is NULL or `name` is a
// number.
int account_find_user(const char *name, uid_t *user, gid_t *group);
int account_find_group(const char *name, gid_t *group);

bool account_is_in_group(gid_t group);

// Whether this thread has the capability in its own user namespace.
bool account_has_capability(unsigned capability);

// Whether this thread has the capability in the initial user namespace. Only then does the
// capability lift limits of the whole machine.
bool account_has_global_capability(unsigned capability);
