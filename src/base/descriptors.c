#include "spliced/base/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/close_range.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "spliced/base/stream.h"

#define FIRST_OWN (STDERR_FILENO + 1)

int descriptors_keep_on_exec(const struct text *list)
{
    const int *fds = (const void *)list->data;
    for (size_t i = 0; i < list->length / sizeof(int); i++)
        if (fcntl(fds[i], F_SETFD, 0) < 0)
            return -errno;
    return 0;
}

// close_range came with Linux 5.9, and its flag with 5.11. musl has no wrapper for it.
static void close_in_range(int first, int last, bool only_on_exec)
{
    if (first > last ||
        syscall(SYS_close_range, first, last, only_on_exec ? CLOSE_RANGE_CLOEXEC : 0) == 0)
        return;
    last = MIN(last, getdtablesize() - 1);
    for (int fd = first; fd <= last; fd++) {
        if (only_on_exec)
            fcntl(fd, F_SETFD, FD_CLOEXEC);
        else
            close(fd);
    }
}

void descriptors_close_all_on_exec(void)
{
    close_in_range(FIRST_OWN, INT_MAX, true);
    streams_keep_on_exec();
}

static int compare(const void *left, const void *right)
{
    return *(const int *)left - *(const int *)right;
}

void descriptors_close_others(struct text *list)
{
    int *fds = (void *)list->data;
    size_t count = list->length / sizeof(int);
    if (count)
        qsort(fds, count, sizeof(int), compare);
    int first = FIRST_OWN;
    for (size_t i = 0; i < count; i++) {
        close_in_range(first, fds[i] - 1, false);
        first = MAX(first, fds[i] + 1);
    }
    close_in_range(first, INT_MAX, false);
}

int memory_file_new(const char *name, struct bytes content)
{
    AUTO_CLOSE int fd = memfd_create(name, MFD_CLOEXEC);
    int result = fd < 0 ? -errno : memory_file_write(fd, content);
    return result < 0 ? result : take_fd(&fd);
}

int memory_file_write(int fd, struct bytes content)
{
    for (size_t done = 0; done < content.length;) {
        ssize_t written = pwrite(fd, content.data + done, content.length - done, (off_t)done);
        if (written < 0)
            return -errno;
        done += (size_t)written;
    }
    return ftruncate(fd, (off_t)content.length) < 0 ? -errno : 0;
}

int memory_file_read(int fd, struct text *content)
{
    char bytes[64 * KIB];
    ssize_t length;
    for (off_t at = 0; (length = pread(fd, bytes, sizeof(bytes), at)) > 0; at += length)
        text_add_bytes(content, bytes, (size_t)length);
    if (length < 0)
        return -errno;
    return content->failed ? -ENOMEM : 0;
}
