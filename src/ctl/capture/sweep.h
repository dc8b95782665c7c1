// Reads a capture file on several threads. Each maps a chunk and looks for the needle in it,
// headers and all. Then, in the file's order and one at a time, it gives the chunk to the reader.
// So the handler need not search where the needle is not.
#pragma once

#include "ctl/capture/needle.h"
#include "ctl/capture/reader.h"

struct sweep_findings {
    uint64_t clear_from, clear_to; // no match starts between these file offsets
    bool wants_stop;               // the handler's to set
};

// Goes as far as whole chunks reach; `reader_step` reads the rest. Returns as that does.
int sweep_run(struct reader *reader, const struct needle *needle, struct sweep_findings *findings);
