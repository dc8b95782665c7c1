// Reads a capture file on several threads. Each thread maps a chunk and searches its raw bytes,
// including packet headers, for the needle. The threads then pass their chunks to the reader, one
// at a time and in file order. The handler can skip the ranges that have no match.
#pragma once

#include "ctl/capture/needle.h"
#include "ctl/capture/reader.h"

struct sweep_findings {
    uint64_t clear_from, clear_to; // no match starts between these file offsets
    bool wants_stop;               // set by the handler
};

// Reads all whole chunks, and leaves the rest to reader_step. Returns what reader_step would.
int sweep_run(struct reader *reader, const struct needle *needle, struct sweep_findings *findings);
