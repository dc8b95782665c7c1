// File to socket. The socket blocks, and the file is mapped once, before the clocks start.
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <time.h>

// Needs struct timespec.
#include <linux/errqueue.h>

#include "transfer.h"

// The kernel merges neighbouring reports, so collecting them now and then takes few calls.
#define SENDS_PER_COLLECTION 32

static size_t read_write(struct transfer *transfer, size_t length)
{
    off_t offset = (off_t)file_offset(transfer);
    length =
        or_exit(COUNTED(transfer, pread(transfer->in, transfer->buffer, length, offset)), "read");
    return write_out(transfer, transfer->buffer, length);
}

static size_t mmap_write(struct transfer *transfer, size_t length)
{
    return write_out(transfer, transfer->mapping + file_offset(transfer), length);
}

static size_t send_file(struct transfer *transfer, size_t length)
{
    off_t offset = (off_t)file_offset(transfer);
    return or_exit(COUNTED(transfer, sendfile(transfer->out, transfer->in, &offset, length)),
                   "sendfile");
}

static size_t splice_file(struct transfer *transfer, size_t length)
{
    loff_t offset = (loff_t)file_offset(transfer);
    ssize_t taken =
        COUNTED(transfer, splice(transfer->in, &offset, transfer->pipe[1], NULL, length, 0));
    if (taken < 0 && errno == EINVAL)
        unavailable("splice from this file system", errno);
    return empty_pipe(transfer, transfer->pipe[0], transfer->out, or_exit(taken, "splice"));
}

static size_t splice_mapping(struct transfer *transfer, size_t length)
{
    struct iovec pages = {(void *)(transfer->mapping + file_offset(transfer)), length};
    length = or_exit(COUNTED(transfer, vmsplice(transfer->pipe[1], &pages, 1, 0)), "vmsplice");
    return empty_pipe(transfer, transfer->pipe[0], transfer->out, length);
}

static void zerocopy_prepare(struct transfer *transfer)
{
    if (setsockopt(transfer->out, SOL_SOCKET, SO_ZEROCOPY, &(int){1}, sizeof(int)) < 0)
        unavailable("SO_ZEROCOPY", errno);
}

// Takes one report off the socket's error queue, if there is one.
static bool collect_report(struct transfer *transfer)
{
    _Alignas(struct cmsghdr) char control[128];
    struct msghdr message = {.msg_control = control, .msg_controllen = sizeof control};
    ssize_t result = COUNTED(transfer, recvmsg(transfer->out, &message, MSG_ERRQUEUE));
    if (result < 0 && errno == EAGAIN)
        return false;
    or_exit(result, "reading the error queue");
    struct sock_extended_err report = {0};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header)
        memcpy(&report, CMSG_DATA(header), sizeof report);
    if (report.ee_origin != SO_EE_ORIGIN_ZEROCOPY)
        errx(1, "the error queue holds something other than a zero-copy report");
    uint32_t sends = report.ee_data - report.ee_info + 1;
    transfer->pending -= sends;
    transfer->reported += sends;
    if (report.ee_code & SO_EE_CODE_ZEROCOPY_COPIED)
        transfer->copied += sends;
    return true;
}

static void await_report(struct transfer *transfer)
{
    while (!collect_report(transfer))
        or_exit(COUNTED(transfer, poll(&(struct pollfd){.fd = transfer->out}, 1, -1)), "poll");
}

static size_t zerocopy_move(struct transfer *transfer, size_t length)
{
    const char *data = transfer->mapping + file_offset(transfer);
    ssize_t sent;
    while ((sent = COUNTED(transfer, send(transfer->out, data, length, MSG_ZEROCOPY))) < 0 &&
           errno == ENOBUFS) {
        if (!transfer->pending)
            unavailable("MSG_ZEROCOPY, within `ulimit -l` and net.core.optmem_max", errno);
        await_report(transfer);
    }
    length = or_exit(sent, "send with MSG_ZEROCOPY");
    if ((++transfer->pending + transfer->reported) % SENDS_PER_COLLECTION == 0)
        while (collect_report(transfer))
            continue;
    return length;
}

static void zerocopy_finish(struct transfer *transfer)
{
    while (transfer->pending)
        await_report(transfer);
}

const struct method file_methods[] = {
    {"read+write", NULL, read_write, NULL},
    {"mmap+write", NULL, mmap_write, NULL},
    {"sendfile", NULL, send_file, NULL},
    {"splice", prepare_pipe, splice_file, NULL},
    {"vmsplice", prepare_pipe, splice_mapping, NULL},
    {"MSG_ZEROCOPY", zerocopy_prepare, zerocopy_move, zerocopy_finish},
    {"io_uring", uring_prepare, uring_move, uring_finish},
    {0},
};
