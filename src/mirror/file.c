// A file as a destination. It is locked while open. We track the write offset ourselves, because
// splice refuses O_APPEND. The numbers of rotated files count upwards, so each file is renamed only
// once, and never replaces another.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "mirror/destination.h"
#include "mirror/resume.h"
#include "spliced/base/units.h"

#define NUMBER_DIGITS 6
#define ROTATED "."
#define SAVED ".saved-"

// An existing capture with less room than this below max-size is rotated, not appended to.
#define USEFUL_ROOM KIB
#define LARGE_WRITE (128 * KIB)
#define RESERVE_STEP (8 * MIB)

struct file_name {
    char text[PATH_MAX + 32];
};

static struct file_name numbered(const char *path, const char *infix, uint64_t number)
{
    struct file_name name;
    snprintf(name.text, sizeof(name.text), "%s%s%0*" PRIu64, path, infix, NUMBER_DIGITS, number);
    return name;
}

static int open_locked(struct destination *destination, int flags)
{
    AUTO_CLOSE int fd =
        open(destination->path, flags | O_RDWR | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0600);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return -errno;
    if (!S_ISREG(status.st_mode))
        return -ESPIPE;
    if (flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return -EBUSY;
    destination->fd = take_fd(&fd);
    return 0;
}

static int rename_no_replace(const char *from, const char *to)
{
    if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0)
        return 0;
    if (errno != EINVAL && errno != ENOSYS)
        return -errno;
    // Some file systems, NFS among them, lack the flag.
    struct stat status;
    if (lstat(to, &status) == 0)
        return -EEXIST;
    return rename(from, to) < 0 ? -errno : 0;
}

// Renames the open file to the first free name with a number above `*number`, and closes it.
static int move_away(struct destination *destination, const char *infix, uint64_t *number)
{
    uint64_t next = *number;
    int error;
    do
        error =
            rename_no_replace(destination->path, numbered(destination->path, infix, ++next).text);
    while (error == -EEXIST);
    if (error < 0)
        return error;
    *number = next;
    destination_close_fd(destination);
    return 0;
}

static int open_folder(const char *path, DIR **folder)
{
    AUTO_FREE char *copy = strdup(path);
    *folder = copy ? opendir(dirname(copy)) : NULL;
    return *folder ? 0 : -errno;
}

// Returns the highest number of a rotated file. Removes those numbered up to `remove_up_to`.
static uint64_t scan_rotated(const char *path, uint64_t remove_up_to)
{
    const char *slash = strrchr(path, '/');
    const char *base = slash ? slash + 1 : path;
    size_t base_length = strlen(base);
    uint64_t newest = 0;
    DIR *folder;
    if (open_folder(path, &folder) < 0 || !folder)
        return 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        uint64_t number;
        // A longer number may be a date from another tool.
        if (strncmp(entry->d_name, base, base_length) != 0 || entry->d_name[base_length] != '.' ||
            number_parse(entry->d_name + base_length + 1, 9999999, &number) < 0 ||
            strcmp(entry->d_name, numbered(base, ROTATED, number).text) != 0)
            continue;
        newest = MAX(newest, number);
        if (number > 0 && number <= remove_up_to)
            unlinkat(dirfd(folder), entry->d_name, 0);
    }
    closedir(folder);
    return newest;
}

static int file_rotate(struct destination *destination)
{
    if (destination_has_moved(destination)) {
        destination_close_fd(destination);
        return 0;
    }
    if (destination->newest == 0)
        destination->newest = scan_rotated(destination->path, 0);
    int error = move_away(destination, ROTATED, &destination->newest);
    if (error == 0 && destination->keep > 0 && destination->newest > destination->keep) {
        uint64_t remove_up_to = destination->newest - destination->keep;
        if (remove_up_to == destination->removed + 1)
            unlink(numbered(destination->path, ROTATED, remove_up_to).text);
        else
            scan_rotated(destination->path, remove_up_to);
        destination->removed = remove_up_to;
    }
    return error;
}

static int set_aside(struct destination *destination)
{
    uint64_t number = 0;
    int error = move_away(destination, SAVED, &number);
    if (error == 0)
        log_info("mirror %s: cannot append to the existing file, so it was renamed to %s",
                 destination->path, numbered(destination->path, SAVED, number).text);
    return error;
}

// Finds where to append to the open file. If that is impossible, renames the file and closes it.
static int resume(struct destination *destination)
{
    struct stat status;
    if (fstat(destination->fd, &status) < 0)
        return -errno;
    int64_t end =
        status.st_size ? resume_point(destination->fd, status.st_size, destination->format) : 0;
    if (end < 0)
        return end == -EILSEQ ? set_aside(destination) : (int)end;
    if (end < status.st_size) {
        if (ftruncate(destination->fd, end) < 0)
            return -errno;
        log_info("mirror %s: removed %" PRId64 " bytes of a record that was cut short",
                 destination->path, status.st_size - end);
    }
    destination->size = (uint64_t)end;
    if (end > 0 && destination->max_size && destination->size + USEFUL_ROOM > destination->max_size)
        return file_rotate(destination);
    return 0;
}

static int file_attach(struct destination *destination)
{
    destination->is_new = false;
    destination_release_space(destination);
    if (destination_has_moved(destination))
        destination_close_fd(destination);
    int error;
    do {
        error = destination->fd < 0 ? open_locked(destination, 0) : 0;
        if (error == 0)
            error = resume(destination);
    } while (error == 0 && destination->fd < 0);
    return error;
}

static bool file_is_intact(struct destination *destination)
{
    struct stat status;
    return fstat(destination->fd, &status) == 0 && status.st_nlink > 0 &&
           (uint64_t)status.st_size >= destination->size;
}

static ssize_t advance(struct destination *destination, ssize_t written)
{
    if (written < 0)
        return -errno;
    destination->size += (uint64_t)written;
    return written;
}

// Reserving space in large steps costs less than each write doing so block by block. If this fails,
// the write either works without it or reports the error. Only ext4 gets this: on XFS, releasing
// the space would wait for the disk.
static void reserve_space(struct destination *destination, size_t length)
{
    uint64_t start = destination->size;
    struct statfs system;
    if (length < LARGE_WRITE || start + length <= destination->reserved_end ||
        fstatfs(destination->fd, &system) < 0 || system.f_type != EXT4_SUPER_MAGIC)
        return;
    uint64_t end =
        MIN(start + RESERVE_STEP, destination->max_size ? destination->max_size : UINT64_MAX);
    destination->reserved_end = MAX(end, start + length);
    if (fallocate(destination->fd, FALLOC_FL_KEEP_SIZE, (off_t)start,
                  (off_t)(destination->reserved_end - start)) < 0)
        log_debug("mirror %s: cannot reserve space: %s", destination->path, error_text(errno));
}

static ssize_t file_write(struct destination *destination, const void *bytes, size_t length)
{
    reserve_space(destination, length);
    return advance(destination, pwrite(destination->fd, bytes, length, (off_t)destination->size));
}

static ssize_t file_splice(struct destination *destination, int pipe_fd, size_t length)
{
    loff_t at = (loff_t)destination->size;
    return advance(destination, splice(pipe_fd, NULL, destination->fd, &at, length, 0));
}

static void file_truncate_by(struct destination *destination, size_t length)
{
    destination->size -= length;
    // If this fails, the next write overwrites the same bytes.
    if (length > 0 && ftruncate(destination->fd, (off_t)destination->size) < 0)
        log_debug("mirror %s: cannot truncate: %s", destination->path, error_text(errno));
}

// Uses a symbolic link's target. Otherwise a rotation would rename the link, such as /dev/stdout,
// and create a file with its name.
static int follow_link(struct destination *destination)
{
    struct stat status;
    if (lstat(destination->path, &status) < 0 || !S_ISLNK(status.st_mode))
        return 0;
    char *target = realpath(destination->path, NULL);
    if (!target)
        return -errno;
    free(destination->path);
    destination->path = target;
    return 0;
}

int destination_open_file(struct destination *destination, struct failure *failure)
{
    static const struct destination_kind file = {file_attach, file_is_intact,   file_write,
                                                 file_splice, file_truncate_by, file_rotate};
    const char *path = destination->path;
    destination->kind = &file;
    struct stat status;
    int error = -ESPIPE;
    if (destination->fd >= 0) {
        error = follow_link(destination);
    } else if (stat(path, &status) < 0 || S_ISREG(status.st_mode)) {
        error = open_locked(destination, O_EXCL);
        destination->is_new = error == 0;
        if (error == -EEXIST)
            error = open_locked(destination, 0);
        // This frees `path` only when it succeeds.
        if (error == 0)
            error = follow_link(destination);
    } else if (S_ISCHR(status.st_mode)) {
        int fd = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
        error = fd < 0 ? -errno : 0;
        if (fd >= 0)
            destination_adopt_stream(destination, fd);
    }
    if (error == 0)
        return 0;
    const char *why = error == -ESPIPE  ? "it is not a regular file; for a FIFO use `mirror pipe`"
                      : error == -EBUSY ? "another mirror is writing it; give each its own path"
                                        : error_text(error);
    return failure_set(failure, error, "cannot open the capture file %s: %s", path, why);
}
