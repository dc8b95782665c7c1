// Buffers the writer's formatted bytes, and writes them to the destination in batches. An entry is
// the blocks or lines of one event; a reader should never get only part of one.
//
// While the destination stalls or fails, the output waits, and the rings fill. While nobody reads,
// it drops entries. Each payload byte ends up in either `bytes` or `dropped_bytes`.
#pragma once

#include "mirror/destination.h"
#include "spliced/base/counter.h"
#include "spliced/mirror/pipes.h"

#define OUTPUT_ENTRIES 512

enum reader_state {
    READER_PRESENT,
    READER_ABSENT,
    READER_UNSURE, // we are opening a FIFO, and its reader may run before open(2) returns
};

struct output {
    // For any thread.
    _Atomic enum reader_state reader_state;
    _Atomic bool is_finishing, should_reopen;
    _Atomic nanoseconds deadline;
    int wake_fd, null_fd;

    _Alignas(CACHE_LINE) struct counter bytes;
    struct counter dropped_bytes;

    // For the writer alone.
    struct destination destination;
    void (*on_stall)(struct output *output); // called now and then during a long wait
    uint64_t epoch;                          // when it changes, flows are introduced again
    bool is_attached;                        // a capture is under way
    bool is_blank;                           // the file holds a header at most
    bool is_writing_remainder;               // it is writing `unwritten`
    bool is_abandoned; // the deadline has passed, or a write failed while finishing
    int error;         // why the destination takes nothing now, or 0
    struct log_limit error_limit;
    struct pipe_ends transit; // for output_splice
    struct text pending;      // the entries of the next batch
    struct text unwritten; // the rest of an entry cut off by the deadline; is written first later
    uint64_t unwritten_payload; // of that entry; not counted until it is written or dropped
    size_t entry_count;
    struct {
        size_t end, payload;
    } entries[OUTPUT_ENTRIES];
};

// Takes a zeroed output, and a saved sink or NULL. Close the output even after a failure.
struct saved_sink;
int output_open(struct output *output, const struct sink_conf *conf, int stream_fd,
                const struct saved_sink *saved, struct failure *failure);
void output_close(struct output *output);

// For any thread. Interrupts the writer's sleep or wait, so that it checks the atomic fields.
void output_wake(struct output *output);

// Sleeps until woken, until the destination changes, or for `longest`.
void output_sleep(struct output *output, nanoseconds longest);

// Both need `pending` to be empty. output_prepare checks the destination for changes, and starts a
// capture if none is under way.
void output_configure(struct output *output, const struct sink_conf *conf);
void output_prepare(struct output *output);

// The max payload of an entry. It is small enough for files to rotate near their limit.
size_t output_max_payload(const struct output *output);

// Whether `pending` can grow by `length` without making the file rotate.
bool output_has_room(const struct output *output, size_t length);

// Makes an entry of what was added to `pending` since the last one. Returns 0, or -EAGAIN if it
// discarded those bytes and rotated the file. The caller must then format the event again.
int output_end_entry(struct output *output, size_t payload);

// Splices bytes from a pipe to the destination. Returns how many are left for the caller to read,
// because the destination cannot splice or is gone.
size_t output_splice(struct output *output, int pipe_fd, size_t length);

void output_flush(struct output *output);

// Drops `unwritten`, and counts its payload as lost.
void output_drop_unwritten(struct output *output);

// Describes an output's `error` as a cause of loss.
const char *output_error_text(int error);
