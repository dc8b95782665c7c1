// Where a sink's bytes go: a FIFO, a file that rotates, or a stream that someone else opened.
// Once opened, a destination belongs to the writer's thread.
#pragma once

#include <poll.h>

#include "spliced/conf/conf.h"
#include "spliced/wire/capture/capture.h"

struct destination;

struct destination_kind {
    // Prepares for the start of a capture. Returns 0, -ENXIO if nobody reads, or another errno.
    int (*attach)(struct destination *destination);
    // False if the capture cannot continue: its reader left, or its file was truncated or removed.
    bool (*is_intact)(struct destination *destination);
    // Like write(2), but returns a negative errno. After -EAGAIN, wait for POLLOUT.
    ssize_t (*write)(struct destination *destination, const void *bytes, size_t length);
    // Like `write`, from a pipe. NULL for a stream. Returns -EINVAL if the file cannot splice.
    ssize_t (*splice)(struct destination *destination, int pipe_fd, size_t length);
    // NULL except for files. `truncate_by` removes the last bytes written. Attach after `rotate`.
    void (*truncate_by)(struct destination *destination, size_t length);
    int (*rotate)(struct destination *destination);
};

struct destination {
    const struct destination_kind *kind;
    char *path;
    int fd;
    _Atomic size_t pipe_capacity; // as the budget has counted it
    int watch_fd;                 // readable when attach or is_intact should be called; or -1
    bool is_new;                  // we created the path, and have not attached yet
    bool is_stale;                // a FIFO or stream: its reader has left
    bool may_block;               // a stream without O_NONBLOCK
    const struct capture_format *format;
    uint64_t size, max_size;
    uint64_t reserved_end; // of the space that a file has reserved ahead of its size, or 0
    unsigned keep;
    uint64_t newest, removed; // numbers of rotated files; 0 until the first rotation
};

#define DESTINATION_NONE ((struct destination){.fd = -1, .watch_fd = -1})

// Writes nothing. Close the destination even after a failure. Unless `stream_fd` is -1, a duplicate
// of it is used instead of the path.
int destination_open(struct destination *destination, const struct sink_conf *conf, int stream_fd,
                     struct failure *failure);
void destination_close(struct destination *destination);

// Whether the path no longer names what is open.
bool destination_has_moved(const struct destination *destination);

// Gives back the space that a file has reserved beyond its end.
void destination_release_space(struct destination *destination);

// Shared by destination.c, fifo.c and file.c.
int destination_open_fifo(struct destination *destination, struct failure *failure);
int destination_open_file(struct destination *destination, struct failure *failure);
void destination_adopt_stream(struct destination *destination, int fd);
void destination_grow_pipe(struct destination *destination);
void destination_close_fd(struct destination *destination);
short destination_poll(const struct destination *destination);
ssize_t destination_result(struct destination *destination, ssize_t result);
