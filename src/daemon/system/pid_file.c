#include "daemon/system/pid_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "spliced/base/file.h"

int pid_file_write(const char *path, struct failure *failure)
{
    AUTO_CLOSE int fd =
        open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0644);
    if (fd < 0 || dprintf(fd, "%d\n", getpid()) < 0)
        return failure_set(failure, -errno, "cannot write the pid-file %s: %s", path,
                           error_text(errno));
    return 0;
}

void pid_file_remove(const char *path)
{
    if (path && file_read_number(path, 0) == (uint64_t)getpid())
        unlink(path);
}
