// Makes system calls fail or return a short count. A failed call has no effect. A short call moves
// half of the bytes that it could have moved.
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

#include "spliced/base/basics.h"
#include "trigger.h"

#define NARROW_SEGMENT 1400 // as in harness/victim.py

// These are macros so that the recorded caller is in spliced, not in this file.
#define ALLOWED(kind, length) ((length) > 1 && FALLS_SHORT(kind) ? (length) / 2 : (length))
#define ALLOWED_FROM(fd, kind, length)                                                             \
    (trigger_is_set_for(kind) && readable(fd, length) > 1 && FALLS_SHORT(kind)                     \
         ? readable(fd, length) / 2                                                                \
         : (length))

static size_t readable(int fd, size_t max)
{
    int waiting = 0;
    ioctl(fd, FIONREAD, &waiting);
    return MIN((size_t)waiting, max);
}

static ssize_t note_written(ssize_t written, size_t offered)
{
    if (written < 0 ? errno == EAGAIN : (size_t)written < offered)
        trigger_note_stall();
    return written;
}

WRAP(int, setsockopt, int fd, int level, int name, const void *value, socklen_t length)
{
    return FAILS("setsockopt") ? -1 : __real_setsockopt(fd, level, name, value, length);
}

// A narrow peer must stall its sender. But the kernel sizes a send buffer by the reordering that
// it remembers from earlier connections, and may make it take all that a test sends.
static void fix_buffer_if_narrow(int fd)
{
    int error = errno;
    int segment = INT_MAX;
    getsockopt(fd, IPPROTO_TCP, TCP_MAXSEG, &segment, &(socklen_t){sizeof(segment)});
    if (segment <= NARROW_SEGMENT)
        __real_setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){32 * KIB}, sizeof(int));
    errno = error;
}

WRAP(int, open64, const char *path, int flags, mode_t mode)
{
    return FAILS("open") ? -1 : __real_open64(path, flags, mode);
}

WRAP(int, accept4, int fd, struct sockaddr *address, socklen_t *length, int flags)
{
    int client = FAILS("accept") ? -1 : __real_accept4(fd, address, length, flags);
    fix_buffer_if_narrow(client);
    return client;
}

WRAP(int, socket, int family, int type, int protocol)
{
    return FAILS("socket") ? -1 : __real_socket(family, type, protocol);
}

WRAP(int, bind, int fd, const struct sockaddr *address, socklen_t length)
{
    return FAILS("bind") ? -1 : __real_bind(fd, address, length);
}

WRAP(int, connect, int fd, const struct sockaddr *address, socklen_t length)
{
    if (!FAILS("connect")) {
        int result = __real_connect(fd, address, length);
        fix_buffer_if_narrow(fd);
        return result;
    }
    // An interrupted connect goes on by itself.
    int error = errno;
    if (error == EINTR)
        __real_connect(fd, address, length);
    errno = error;
    return -1;
}

WRAP(int, shutdown, int fd, int how)
{
    return FAILS("shutdown") ? -1 : __real_shutdown(fd, how);
}

WRAP(int, pipe2, int ends[2], int flags)
{
    return FAILS("pipe") ? -1 : __real_pipe2(ends, flags);
}

WRAP(int, fcntl64, int fd, int command, long argument)
{
    if (command == F_SETPIPE_SZ && FAILS("pipe-size"))
        return -1;
    return __real_fcntl64(fd, command, argument);
}

WRAP(ssize_t, splice, int from, off_t *from_offset, int to, off_t *to_offset, size_t length,
     unsigned flags)
{
    if (FAILS("splice"))
        return -1;
    length = ALLOWED_FROM(from, "splice", length);
    ssize_t moved = __real_splice(from, from_offset, to, to_offset, length, flags);
    int error = errno;
    bool is_to_socket = fcntl(to, F_GETPIPE_SZ) < 0 && !to_offset;
    errno = error;
    return is_to_socket ? note_written(moved, length) : moved;
}

WRAP(ssize_t, tee, int from, int to, size_t length, unsigned flags)
{
    return FAILS("tee") ? -1 : __real_tee(from, to, ALLOWED("tee", length), flags);
}

WRAP(ssize_t, sendfile64, int to, int from, off_t *offset, size_t length)
{
    if (FAILS("sendfile"))
        return -1;
    length = ALLOWED("sendfile", length);
    return note_written(__real_sendfile64(to, from, offset, length), length);
}

WRAP(ssize_t, pread64, int fd, void *bytes, size_t max, off_t offset)
{
    return FAILS("pread") ? -1 : __real_pread64(fd, bytes, ALLOWED("pread", max), offset);
}

WRAP(ssize_t, pwrite64, int fd, const void *bytes, size_t length, off_t offset)
{
    return FAILS("pwrite") ? -1 : __real_pwrite64(fd, bytes, ALLOWED("pwrite", length), offset);
}

WRAP(ssize_t, recv, int fd, void *bytes, size_t max, int flags)
{
    return FAILS("recv") ? -1 : __real_recv(fd, bytes, ALLOWED_FROM(fd, "recv", max), flags);
}

// _FORTIFY_SOURCE turns recv into this.
WRAP(ssize_t, __recv_chk, int fd, void *bytes, size_t max, size_t room, int flags)
{
    if (FAILS("recv"))
        return -1;
    return __real___recv_chk(fd, bytes, ALLOWED_FROM(fd, "recv", max), room, flags);
}

WRAP(ssize_t, send, int fd, const void *bytes, size_t length, int flags)
{
    if (FAILS("send"))
        return -1;
    length = ALLOWED("send", length);
    return note_written(__real_send(fd, bytes, length, flags), length);
}

WRAP(ssize_t, sendmsg, int fd, const struct msghdr *message, int flags)
{
    return FAILS("send") ? -1 : __real_sendmsg(fd, message, flags);
}

WRAP(ssize_t, sendto, int fd, const void *bytes, size_t length, int flags,
     const struct sockaddr *address, socklen_t address_length)
{
    return FAILS("sendto") ? -1 : __real_sendto(fd, bytes, length, flags, address, address_length);
}

WRAP(int, sendmmsg, int fd, struct mmsghdr *messages, unsigned count, int flags)
{
    if (FAILS("sendmmsg"))
        return -1;
    return __real_sendmmsg(fd, messages, ALLOWED("sendmmsg", count), flags);
}

// A short call reads one message, since half of a batch is more than a test sends.
WRAP(int, recvmmsg, int fd, struct mmsghdr *messages, unsigned max, int flags,
     struct timespec *timeout)
{
    if (FAILS("recvmmsg"))
        return -1;
    return __real_recvmmsg(fd, messages, FALLS_SHORT("recvmmsg") ? 1 : max, flags, timeout);
}

WRAP(int, timerfd_create, int clock, int flags)
{
    return FAILS("timerfd") ? -1 : __real_timerfd_create(clock, flags);
}

// Stopping a timer cannot fail.
WRAP(int, timerfd_settime, int fd, int flags, const struct itimerspec *setting,
     struct itimerspec *old)
{
    bool is_stop = setting->it_value.tv_sec == 0 && setting->it_value.tv_nsec == 0;
    return !is_stop && FAILS("timerfd") ? -1 : __real_timerfd_settime(fd, flags, setting, old);
}

WRAP(long, syscall, long number, long fd, long bytes, size_t length, long flags, long fifth,
     long sixth)
{
    if ((number == SYS_recvfrom && FAILS("recv")) || (number == SYS_sendto && FAILS("send")))
        return -1;
    if (number == SYS_recvfrom)
        length = ALLOWED_FROM((int)fd, "recv", length);
    else if (number == SYS_sendto)
        length = ALLOWED("send", length);
    long result = __real_syscall(number, fd, bytes, length, flags, fifth, sixth);
    return number == SYS_sendto ? note_written(result, length) : result;
}

static int control_epoll(int epoll_fd, int operation, int fd, struct epoll_event *event)
{
    return (int)__real_syscall(SYS_epoll_ctl, epoll_fd, operation, (size_t)fd, (long)event, 0, 0);
}

// The linker cannot wrap a shared library's calls, so libev finds this before the C library's.
// Only adding an entry needs memory, so only that fails.
int epoll_ctl(int epoll_fd, int operation, int fd, struct epoll_event *event)
{
    int result = control_epoll(epoll_fd, operation, fd, event);
    if (result < 0 || operation != EPOLL_CTL_ADD || !FAILS("epoll"))
        return result;
    control_epoll(epoll_fd, EPOLL_CTL_DEL, fd, event);
    return -1;
}
