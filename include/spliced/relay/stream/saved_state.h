// A relay as plain values, which an upgrade passes to the new process.
#pragma once

#include "spliced/relay/stream/state.h"

struct saved_file {
    const char *path; // NULL if there is no file
    int fd;           // -1 until it has been opened
    uint64_t offset, size;
    nanoseconds modified;
};

struct saved_kernel_direction {
    uint64_t cookie, consumed, seen, confirmed;
};

struct saved_relay {
    // A side's socket, and the stream that it sends.
    struct saved_side {
        int fd;
        bool is_tcp, has_failed, is_at_end, is_streaming, limits_unsent;
        enum byte_path last_path;
        uint64_t offset;
        nanoseconds moved_at, paused_until;
        unsigned piped; // how many pending bytes are in the pipe
        int pipe_read_fd, pipe_write_fd;
        struct bytes buffered; // the pending bytes, if they are not in a pipe
        struct saved_kernel_direction kernel;
    } sides[2];
    enum close_reason abort_reason;
    struct saved_file file;
    bool wants_kernel, is_in_kernel;
    unsigned kernel_slot;
};
