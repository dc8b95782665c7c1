// A capture's bytes, from a file or a pipe, and unpacked if they are gzipped.
#pragma once

#include <zlib.h>

#include "spliced/base/failure.h"

enum input_format {
    INPUT_UNREAD, // a pipe, until the first read
    INPUT_PLAIN,
    INPUT_GZIP,
};

// It must not move once it is open.
struct input {
    int fd;
    bool is_file; // a regular one
    enum input_format format;
    uint64_t size;     // of a file, when it was opened
    uint64_t position; // of the next read from `fd`; in a plain file, the caller may move it

    z_stream stream; // its input is what has been read from `fd` but not used, in any format
    bool is_between_members;
    uint8_t packed[64 * KIB];
};

// "-" is standard input. Returns 0 or a negative errno; call input_close in both cases.
int input_open(struct input *input, const char *path, struct failure *failure);

// Waits only until there are some bytes. Returns how many, 0 at the end, or a negative errno.
ssize_t input_read(struct input *input, char *into, size_t room, struct failure *failure);

void input_close(struct input *input);
