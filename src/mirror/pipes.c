#include "spliced/mirror/pipes.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>

int pipe_ends_open(struct pipe_ends *ends)
{
    int fds[2];
    if (pipe2(fds, O_CLOEXEC | O_NONBLOCK) < 0)
        return -errno;
    *ends = (struct pipe_ends){.read_fd = fds[0], .write_fd = fds[1]};
    pipe_ends_grow(ends, 0, PIPE_BUFFER);
    return 0;
}

void pipe_ends_close(struct pipe_ends *ends)
{
    close_fd(&ends->read_fd);
    close_fd(&ends->write_fd);
    pipe_budget_release(&ends->capacity);
}

size_t pipe_ends_grow(struct pipe_ends *ends, size_t wanted, enum pipe_use use)
{
    return pipe_budget_grow(ends->write_fd, &ends->capacity, wanted, use);
}

void pipe_ends_shrink(struct pipe_ends *ends)
{
    pipe_budget_shrink_to(ends->write_fd, &ends->capacity, (size_t)getpagesize());
}

size_t pipe_grow(int fd, size_t wanted)
{
    int capacity = fcntl(fd, F_GETPIPE_SZ);
    for (; capacity > 0 && wanted > (size_t)capacity; wanted /= 2) {
        int grown = fcntl(fd, F_SETPIPE_SZ, (int)MIN(wanted, 1024 * MIB));
        if (grown > 0)
            return (size_t)grown;
    }
    return capacity > 0 ? (size_t)capacity : 0;
}

size_t pipe_move(int from_fd, int to_fd, size_t length)
{
    ssize_t moved = splice(from_fd, NULL, to_fd, NULL, length, SPLICE_F_NONBLOCK);
    return moved > 0 ? (size_t)moved : 0;
}

void pipe_take(int fd, void *bytes, size_t length)
{
    ssize_t taken UNUSED = read(fd, bytes, length);
    assert(taken == (ssize_t)length);
}

int pipe_open_null(void)
{
    int fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

void pipe_discard(int fd, int null_fd, size_t length)
{
    if (null_fd >= 0)
        length -= pipe_move(fd, null_fd, length);
    while (length > 0) {
        char waste[16 * KIB];
        ssize_t taken = read(fd, waste, MIN(length, sizeof(waste)));
        if (taken <= 0)
            return;
        length -= (size_t)taken;
    }
}
