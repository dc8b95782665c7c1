// The writer's way out. It gathers framed bytes in units, each of which a reader can parse whole,
// and writes them in batches. While the destination stalls or fails, it waits and the rings fill.
// While nobody reads, it drops. Every payload byte handed to it ends in one of its two counters.
#pragma once

#include "mirror/destination.h"
#include "spliced/base/counter.h"
#include "spliced/mirror/pipes.h"

#define OUTPUT_UNITS 512

enum reader_state {
    READER_PRESENT,
    READER_ABSENT,
    READER_UNSURE, // a FIFO is being tried: its reader may be running before we know of it
};

struct output {
    // For any thread.
    _Atomic enum reader_state reader_state;
    _Atomic bool is_finishing, should_reopen;
    _Atomic nanoseconds deadline;
    int wake_fd, drain_fd;

    _Alignas(CACHE_LINE) struct counter bytes;
    struct counter dropped_bytes;

    // For the writer alone.
    struct destination destination;
    void (*on_stall)(struct output *output); // called now and then during a long wait
    uint64_t epoch;                          // changes with each header
    bool is_attached;
    bool is_blank;             // the file holds a header at most
    bool is_writing_remainder; // it is writing `unwritten`
    bool is_abandoned;         // time ran out, or the last try failed
    int error;                 // why the destination takes nothing now, or 0
    struct log_limit error_limit;
    struct pipe_ends transit;
    struct text pending;
    struct text unwritten; // of a unit that was torn when time ran out; the next capture begins so
    uint64_t unwritten_payload; // of that unit; in neither counter until its fate is known
    size_t unit_count;
    struct {
        size_t end, payload;
    } units[OUTPUT_UNITS];
};

// Takes a zeroed output, and a saved sink or NULL. After a failure too, it must be closed.
struct saved_sink;
int output_open(struct output *output, const struct sink_conf *conf, int stream_fd,
                const struct saved_sink *saved, struct failure *failure);
void output_close(struct output *output);

// From any thread: ends a rest, and makes a wait look at the fields above.
void output_wake(struct output *output);

// Sleeps until woken, until the destination has news, or for `longest`.
void output_rest(struct output *output, nanoseconds longest);

// These two need `pending` to be empty. The second follows the destination's changes, and starts a
// capture if none is under way and one can be.
void output_configure(struct output *output, const struct sink_conf *conf);
void output_prepare(struct output *output);

// The most payload that a unit should hold, for files to rotate near their limit.
size_t output_longest_payload(const struct output *output);

// Makes a unit of what was added to `pending` since the last one. Returns false if it took that
// back and rotated the file instead: the caller then frames it again, for the new epoch.
bool output_end_unit(struct output *output, size_t payload);

// Passes bytes of a pipe on as they are, untouched. Returns how many are left for the caller to
// read and frame, because the destination cannot splice or has gone.
size_t output_splice(struct output *output, int pipe_fd, size_t length);

void output_flush(struct output *output);

// Gives up on completing a torn unit.
void output_drop_unwritten(struct output *output);

// An output's `error` as a cause of loss, in words.
const char *output_trouble(int error);
