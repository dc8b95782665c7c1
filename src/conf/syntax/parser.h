// Turns statements into items, following the tables. After an error, the parser continues as if the
// most likely thing had been written, so that one mistake causes one message.
#pragma once

#include "conf/syntax/table.h"

// Reads a source, and all that it includes, into `item`, whose shape is `shape`.
void parse_source(struct loader *loader, const struct source *source, const struct shape *shape,
                  void *item);
