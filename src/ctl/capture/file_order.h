// Puts several capture files in the order in which they were written.
#pragma once

#include "spliced/base/failure.h"

// Sorts `paths` by the time of each file's first packet, and removes those that name the same file
// again. Returns how many are left. After a negative errno, the failure is about `paths[0]`.
ssize_t capture_files_sort(const char **paths, size_t count, struct failure *failure);
