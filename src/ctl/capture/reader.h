// Reads a pcap or pcapng file, gzipped or not, in bounded memory, and reports its flows to a
// handler as events. It writes its own errors, warnings and progress to standard error.
//
// input.c reads the bytes, and wire/capture parses them into packets. decoder.c finds the TCP
// segments, with fragments.c. tracker.c assigns each segment to a flow. reorder.c puts each
// direction in sequence and calls the handler. UDP datagrams go to udp_tracker.c instead.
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
    struct tracker tracker; // its `flow_count` is the number of TCP flows so far
    struct udp_tracker udp_tracker;

    const char **paths; // of several files, in order; else NULL
    size_t path_count, next_path;
    uint64_t file_start; // the `offset` at which the present file began

    struct block_parser parser;
    struct decoder decoder;
    char *buffer;
    size_t capacity, start, end;
};

// "-" is standard input. On failure, prints why and returns NULL.
struct reader *reader_open(const char *path, flow_handler *handler, void *context);

// Reads the files as one capture, in the order in which they were written. A connection that goes
// on in the next rotated file stays one flow. With several files, events have no file offsets.
struct reader *reader_open_all(const char *const *paths, size_t count, flow_handler *handler,
                               void *context);

// Keeps such a connection one flow also within a file, where rotated files were joined with cat.
void reader_join_sections(struct reader *reader);

// A reader with no file, whose caller passes each block to reader_take.
struct reader *reader_new(const char *name, flow_handler *handler, void *context);

// Reads one block, which causes any number of events. Returns 1 while there is more. At the end it
// returns 0, and on failure a negative errno; in both cases every flow has had its FLOW_END.
int reader_step(struct reader *reader);

// Like reader_step, for a caller that has the file's bytes from `offset` on in `input`. Returns the
// block's length, 0 if the block is incomplete, or a negative errno.
ssize_t reader_take(struct reader *reader, struct bytes input);

// Stops before the end of the file, and prints the warnings so far. No more events come until
// reader_close. Returns 0, or a negative errno if a gzip file turns out to be damaged.
int reader_stop(struct reader *reader);

// How much of the file, as it is stored, has been read.
uint64_t reader_position(const struct reader *reader);

// Ends the flows that are open, as the file's end would.
void reader_end_flows(struct reader *reader);

// Writes "FILE: MESSAGE" to standard error.
void reader_log(struct reader *reader, const char *format, ...) PRINTF_LIKE(2);

// Flows that are still open get their last events here, so the handler's context must outlive it.
void reader_close(struct reader **reader);

#define AUTO_READER __attribute__((cleanup(reader_close)))
