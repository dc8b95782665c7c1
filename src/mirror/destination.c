// What all destinations share, and the simplest kind: a stream.
#include "mirror/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "spliced/base/pipe_budget.h"
#include "spliced/base/stream.h"

// The capacity of a FIFO, and of a tap's pipe.
#define PIPE_CAPACITY (256 * KIB)

void destination_grow_pipe(struct destination *destination)
{
    pipe_budget_grow(destination->fd, &destination->pipe_capacity, PIPE_CAPACITY, PIPE_BUFFER);
}

void destination_release_space(struct destination *destination)
{
    // Truncating a file to its own size returns the space that is reserved beyond it.
    struct stat status;
    if (destination->reserved_end && fstat(destination->fd, &status) == 0 &&
        ftruncate(destination->fd, status.st_size) < 0)
        log_debug("mirror %s: cannot truncate: %s", destination->path, error_text(errno));
    destination->reserved_end = 0;
}

void destination_close_fd(struct destination *destination)
{
    destination_release_space(destination);
    close_fd(&destination->fd);
    pipe_budget_release(&destination->pipe_capacity);
}

short destination_poll(const struct destination *destination)
{
    struct pollfd watched = {.fd = destination->fd, .events = POLLOUT};
    return poll(&watched, 1, 0) > 0 ? watched.revents : 0;
}

ssize_t destination_result(struct destination *destination, ssize_t result)
{
    if (result >= 0)
        return result;
    if (errno == EPIPE || errno == ECONNRESET)
        destination->is_stale = true;
    return -errno;
}

static bool stream_is_intact(struct destination *destination)
{
    if (destination_poll(destination) & (POLLERR | POLLHUP | POLLNVAL))
        destination->is_stale = true;
    return !destination->is_stale;
}

static int stream_attach(struct destination *destination)
{
    return destination->is_stale ? -ENXIO : 0;
}

// Setting O_NONBLOCK would affect every process that shares the descriptor. So poll first, and
// write at most PIPE_BUF bytes, which is all the room that POLLOUT guarantees.
static ssize_t stream_write(struct destination *destination, const void *bytes, size_t length)
{
    if (destination->may_block) {
        if (!destination_poll(destination))
            return -EAGAIN;
        length = MIN(length, PIPE_BUF);
    }
    return destination_result(destination, write(destination->fd, bytes, length));
}

void destination_adopt_stream(struct destination *destination, int fd)
{
    static const struct destination_kind stream = {
        .attach = stream_attach, .is_intact = stream_is_intact, .write = stream_write};
    struct stat status;
    bool is_file = fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
    destination->kind = &stream;
    destination->fd = fd;
    destination->may_block = !is_file && !(fcntl(fd, F_GETFL) & O_NONBLOCK);
}

int destination_open(struct destination *destination, const struct sink_conf *conf, int stream_fd,
                     struct failure *failure)
{
    bool is_stdout = stream_fd < 0 && conf->kind == MIRROR_STDOUT;
    destination->path = strdup(is_stdout ? "stdout" : conf->path);
    if (!destination->path)
        return failure_out_of_memory(failure);
    if (stream_fd < 0 && !is_stdout) {
        int result = conf->kind == MIRROR_PIPE ? destination_open_fifo(destination, failure)
                                               : destination_open_file(destination, failure);
        // The path is tried first, because a stream cannot be resumed, rotated or spliced to.
        if (result == 0 || result == -EBUSY || (stream_fd = stream_for_writing(conf->path)) < 0)
            return result;
        close_fd(&destination->fd);
        close_fd(&destination->watch_fd);
    }
    int fd = fcntl(is_stdout ? STDOUT_FILENO : stream_fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return failure_set(failure, -errno, "cannot mirror to %s: %s", destination->path,
                           error_text(errno));
    destination_adopt_stream(destination, fd);
    if (!is_stdout)
        destination_grow_pipe(destination);
    return 0;
}

bool destination_has_moved(const struct destination *destination)
{
    struct stat named;
    struct stat opened;
    if (destination->fd < 0 || destination->kind->attach == stream_attach)
        return false;
    return stat(destination->path, &named) < 0 || fstat(destination->fd, &opened) < 0 ||
           named.st_dev != opened.st_dev || named.st_ino != opened.st_ino;
}

void destination_close(struct destination *destination)
{
    if (destination->is_new && !destination_has_moved(destination))
        unlink(destination->path);
    destination_close_fd(destination);
    close_fd(&destination->watch_fd);
    free(destination->path);
    *destination = DESTINATION_NONE;
}
