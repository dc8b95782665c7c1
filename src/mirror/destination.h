// Where a sink's bytes go: a FIFO, a file that rotates, or a stream that someone else opened.
// Once opened, a destination belongs to the writer's thread.
#pragma once

#include <poll.h>

#include "spliced/conf/conf.h"
#include "spliced/wire/capture/capture.h"

struct destination;

struct destination_kind {
    // Gets ready for the start of a capture. Returns 0, -ENXIO if nobody reads, or another errno.
    int (*attach)(struct destination *destination);
    // False if that capture cannot go on: its reader has left, or its file was cut or removed.
    bool (*is_intact)(struct destination *destination);
    // As write(2), with a negative errno. -EAGAIN asks to wait for POLLOUT.
    ssize_t (*write)(struct destination *destination, const void *bytes, size_t length);
    // The same from a pipe. May be NULL, or return -EINVAL.
    ssize_t (*splice)(struct destination *destination, int pipe_fd, size_t length);
    // Only files have these. The first removes the last bytes written; after the second, attach.
    void (*take_back)(struct destination *destination, size_t length);
    int (*rotate)(struct destination *destination);
};

struct destination {
    const struct destination_kind *kind;
    char *path;
    int fd;
    _Atomic size_t pipe_capacity; // as the budget has counted it
    int watch_fd;                 // readable when attach or is_intact may have news; or -1
    bool is_ours;                 // opening made the path, and nothing has been attached yet
    bool is_stale;                // a FIFO or stream: its reader has left
    bool may_block;               // a stream
    const struct capture_format *format;
    uint64_t size, max_size;
    unsigned keep;
    uint64_t newest, removed; // numbers of rotated files; 0 until the first rotation
};

#define DESTINATION_NONE ((struct destination){.fd = -1, .watch_fd = -1})

// Writes nothing. After a failure too, the destination must be closed. `stream_fd` is copied
// and takes the place of the path, or is -1.
int destination_open(struct destination *destination, const struct sink_conf *conf, int stream_fd,
                     struct failure *failure);
void destination_close(struct destination *destination);

// Whether the path no longer names what is open.
bool destination_has_moved(const struct destination *destination);

// For the kinds.
int destination_open_fifo(struct destination *destination, struct failure *failure);
int destination_open_file(struct destination *destination, struct failure *failure);
void destination_adopt_stream(struct destination *destination, int fd);
void destination_grow_pipe(struct destination *destination);
void destination_close_fd(struct destination *destination);
short destination_poll(const struct destination *destination);
ssize_t destination_result(struct destination *destination, ssize_t result);
