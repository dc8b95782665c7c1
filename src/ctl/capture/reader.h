// Reads a pcap or pcapng file, gzipped or not, from start to end in bounded memory, and gives its
// TCP flows to a handler as events. It writes its own errors, warnings and progress to standard
// error.
//
//     AUTO_READER struct reader *reader = reader_open(path, handler, context);
//     int result = reader ? 1 : -1;
//     while (result > 0 && wants_more)
//         result = reader_step(reader);
#pragma once

#include "ctl/capture/decoder.h"
#include "ctl/capture/input.h"
#include "ctl/capture/progress.h"

struct reader {
    const char *name; // for messages
    struct input input;
    bool has_offsets; // it is a plain, regular file, so events have offsets into `input.fd`
    bool is_quiet;    // set it to leave out warnings, as for a second pass
    uint64_t offset;  // of the next block, unpacked
    struct progress progress;
    struct tracker tracker; // its `flow_count` says how many flows have opened

    struct block_parser parser;
    struct decoder decoder;
    char *buffer;
    size_t capacity, start, end;
};

// "-" is standard input. Returns NULL after saying why.
struct reader *reader_open(const char *path, flow_handler *handler, void *context);

// Reads one block, which gives any number of events. Returns 1 while there is more. At the end it
// returns 0, and on failure a negative errno; in both cases every flow has had its FLOW_END.
int reader_step(struct reader *reader);

// For a caller that has the file's bytes from `offset` on in memory: the same for the block at
// the start of `input`. Returns its length, 0 if it is not whole, or a negative errno.
ssize_t reader_take(struct reader *reader, struct bytes input);

// For a caller that has all it wants before the end. Gives the warnings so far, and no more events
// until reader_close. Returns 0, or a negative errno if a gzip file turns out to be damaged.
int reader_stop(struct reader *reader);

// How much of the file, as it is stored, has been read.
uint64_t reader_position(const struct reader *reader);

// Ends the flows that are open, as the file's end would.
void reader_end_flows(struct reader *reader);

// Writes "FILE: MESSAGE" to standard error.
void reader_say(struct reader *reader, const char *format, ...) PRINTF_LIKE(2);

// Flows that are still open get their last events here, so the handler's context must outlive it.
void reader_close(struct reader **reader);

#define AUTO_READER __attribute__((cleanup(reader_close)))
