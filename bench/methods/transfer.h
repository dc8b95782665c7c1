// One measurement of one way to move bytes to a TCP socket on loopback. The main thread moves the
// bytes and is measured. Threads on another CPU feed it and verify every byte that arrives. On any
// error the program prints the cause and exits with status 1.
#pragma once

#include <stdatomic.h>

#include "spliced/base/basics.h"

#define MAX_SIZE MIB
// The status when the kernel, a limit or the build rules the method out. stderr says why.
#define EXIT_UNAVAILABLE 3

// Wraps every system call of a method.
#define COUNTED(transfer, call) ((transfer)->stats.calls++, (call))

struct stats {
    uint64_t bytes, calls, wake_ups;
};

struct transfer {
    // From a file, the bytes per call. From a socket, the message size, or 0 for a continuous
    // stream.
    size_t size;
    struct stats stats;
    int in, out; // `in` is the file or a socket
    const char *mapping;
    size_t file_size;
    char *buffer; // of MAX_SIZE
    int pipe[2], mirror[2], discard, poller, low_water;
    // Zero-copy sends: not yet released by the kernel, reported on, and reported as copied.
    uint64_t pending, reported, copied;
};

struct method {
    const char *name;
    void (*prepare)(struct transfer *transfer); // optional
    // Moves up to `length` bytes to `out` and returns how many; 0 at the end of a socket's stream.
    size_t (*move)(struct transfer *transfer, size_t length);
    void (*finish)(struct transfer *transfer); // optional
};

// Each ends at an entry with no name.
extern const struct method file_methods[], socket_methods[];

// Returns the result of a system call, or exits if it is negative.
size_t or_exit(ssize_t result, const char *what);
_Noreturn void unavailable(const char *what, int error);
void pin_to(size_t cpu);

static inline size_t file_offset(const struct transfer *transfer)
{
    return (size_t)(transfer->stats.bytes % transfer->file_size);
}

void open_pipe(int ends[2]);
void prepare_pipe(struct transfer *transfer);
// Each passes on exactly `length` bytes, and returns that.
size_t write_out(struct transfer *transfer, const char *data, size_t length);
size_t empty_pipe(struct transfer *transfer, int from, int to, size_t length);

// Sleeps as a proxy does until the next message is there, and returns how much to ask for.
size_t await_message(struct transfer *transfer);

void uring_prepare(struct transfer *transfer);
size_t uring_move(struct transfer *transfer, size_t length);
void uring_finish(struct transfer *transfer);

// The unmeasured ends. Every stream is the file's first `period` bytes, over and over.
struct ends {
    int source, sink; // no source when sending a file
    size_t cpu, period, message;
    char *pattern;
    uint64_t sent, received;
    atomic_bool stopping; // tells the source to end its stream
};

void connect_pair(int *sender, int *receiver);
void ends_start(struct ends *ends, int file);
// Waits for the stream's end, and fails unless exactly `moved` bytes were sent and arrived.
void ends_finish(struct ends *ends, uint64_t moved);
