// Reads files with one entry on each line, such as lists of networks. Comments, quotes and line
// ends work as in a conf. The files count towards the conf's size limit.
#pragma once

#include "conf/directives/values.h"

// Calls `take` for each line that has words, with the file's folder. The path is value number
// `index` of the field that `named_at` records.
void list_file_read(struct loader *loader, const char *path, const struct conf_given *named_at,
                    size_t index,
                    void (*take)(struct loader *loader, const struct statement *line,
                                 const char *folder, void *argument),
                    void *argument);
