// A FIFO as a destination. We keep it open only while it has a reader. A reader that waits in
// open(2) causes no event, so the writer keeps trying to open the FIFO. inotify reports every other
// change, even a reader that is replaced between two checks.
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include "mirror/destination.h"
#include "spliced/mirror/pipes.h"

static void watch(const struct destination *destination)
{
    if (destination->watch_fd >= 0)
        inotify_add_watch(destination->watch_fd, destination->path, IN_OPEN | IN_CLOSE_NOWRITE);
}

// Returns all that has happened since the last call, as one mask.
static uint32_t take_events(const struct destination *destination)
{
    // Events about a watched file carry no name, so they are all of one size.
    _Alignas(struct inotify_event) char bytes[64 * sizeof(struct inotify_event)];
    const struct inotify_event *events = (const void *)bytes;
    uint32_t mask = 0;
    ssize_t length;
    while (destination->watch_fd >= 0 &&
           (length = read(destination->watch_fd, bytes, sizeof(bytes))) > 0) {
        for (size_t i = 0; i < (size_t)length / sizeof(*events); i++)
            mask |= events[i].mask;
    }
    return mask;
}

static int open_for_reader(struct destination *destination)
{
    AUTO_CLOSE int fd = open(destination->path, O_WRONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY);
    if (fd < 0 && errno == ENOENT && mkfifo(destination->path, 0600) == 0) {
        watch(destination);
        return -ENXIO;
    }
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return -errno;
    if (!S_ISFIFO(status.st_mode))
        return -EEXIST;
    if (flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return -EBUSY;
    watch(destination);
    destination->fd = take_fd(&fd);
    destination_grow_pipe(destination);
    return 0;
}

// Discards what the reader left unread, which would reach the next reader before the header. The
// next reader may come at any moment, so this is done before the loss is counted and logged.
static void forget_reader(struct destination *destination)
{
    destination->is_stale = true;
    if (destination_has_moved(destination))
        return;
    AUTO_CLOSE int unread = open(destination->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    pipe_discard(unread, -1, SIZE_MAX);
}

static bool fifo_is_intact(struct destination *destination)
{
    if (!destination->is_stale &&
        (take_events(destination) & IN_CLOSE_NOWRITE || destination_poll(destination) & POLLERR))
        forget_reader(destination);
    return !destination->is_stale;
}

static int fifo_attach(struct destination *destination)
{
    destination->is_new = false;
    if (destination_has_moved(destination))
        destination_close_fd(destination);
    // A capture that ended for another reason may have lost its reader since.
    if (destination->fd >= 0)
        fifo_is_intact(destination);
    destination->is_stale = false;
    if (destination->fd >= 0 && destination_poll(destination) & POLLERR)
        destination_close_fd(destination);
    int error = destination->fd < 0 ? open_for_reader(destination) : 0;
    take_events(destination);
    return error;
}

static ssize_t fifo_result(struct destination *destination, ssize_t result)
{
    result = destination_result(destination, result);
    if (result == -EPIPE)
        forget_reader(destination);
    return result;
}

static ssize_t fifo_write(struct destination *destination, const void *bytes, size_t length)
{
    return fifo_result(destination, write(destination->fd, bytes, length));
}

static ssize_t fifo_splice(struct destination *destination, int pipe_fd, size_t length)
{
    return fifo_result(destination,
                       splice(pipe_fd, NULL, destination->fd, NULL, length, SPLICE_F_NONBLOCK));
}

int destination_open_fifo(struct destination *destination, struct failure *failure)
{
    static const struct destination_kind fifo = {.attach = fifo_attach,
                                                 .is_intact = fifo_is_intact,
                                                 .write = fifo_write,
                                                 .splice = fifo_splice};
    const char *path = destination->path;
    destination->kind = &fifo;
    // The descriptor was inherited in an upgrade.
    if (destination->fd >= 0)
        destination_grow_pipe(destination);
    destination->is_new = mkfifo(path, 0600) == 0;
    if (!destination->is_new && errno != EEXIST)
        return failure_set(failure, -errno, "cannot make the mirror's FIFO %s: %s", path,
                           error_text(errno));
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISFIFO(status.st_mode))
        return failure_set(failure, -EEXIST,
                           "cannot mirror to %s: it is not a FIFO; remove it, or use `mirror file`",
                           path);
    if (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) < 0)
        return failure_set(failure, -errno, "cannot write to the mirror's FIFO %s: %s", path,
                           error_text(errno));
    // A user has few inotify instances. Without one, we notice readers a little later.
    if (destination->watch_fd < 0)
        destination->watch_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    watch(destination);
    return 0;
}
