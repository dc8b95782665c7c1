// Files of one entry a line, such as lists of networks. They follow the conf's own grammar for
// comments, quotes and line ends, and count towards its size limit.
#pragma once

#include "conf/directives/values.h"

// Calls `take` for each line that has words. `folder` is the file's. `index` says which value of
// `named_at` the path is.
void list_file_read(struct loader *loader, const char *path, const struct conf_given *named_at,
                    size_t index,
                    void (*take)(struct loader *loader, const struct statement *line,
                                 const char *folder, void *argument),
                    void *argument);
