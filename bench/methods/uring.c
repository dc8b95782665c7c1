// io_uring's zero-copy send, one at a time, since sends in flight together may be reordered.
#include <err.h>
#include <errno.h>

#include "transfer.h"

#ifdef HAVE_LIBURING
#include <liburing.h>

// The kernel's interface since Linux 6.2, which liburing 2.3 does not name.
#ifndef IORING_SEND_ZC_REPORT_USAGE
#define IORING_SEND_ZC_REPORT_USAGE (1U << 3)
#define IORING_NOTIF_USAGE_ZC_COPIED (1U << 31)
#endif

#define RING_ENTRIES 256

static struct io_uring ring;
static unsigned report_usage = IORING_SEND_ZC_REPORT_USAGE;

void uring_prepare(UNUSED struct transfer *transfer)
{
    int result = io_uring_queue_init(RING_ENTRIES, &ring, 0);
    if (result < 0)
        unavailable("io_uring_setup", -result);
    struct io_uring_probe *probe = io_uring_get_probe_ring(&ring);
    if (!probe || !io_uring_opcode_supported(probe, IORING_OP_SEND_ZC))
        unavailable("IORING_OP_SEND_ZC, which came with Linux 6.0", EOPNOTSUPP);
    io_uring_free_probe(probe);
}

// Submits, and waits for completions. Returns whether a send's result was among them.
static bool submit_and_wait(struct transfer *transfer, int *result)
{
    int entered = COUNTED(transfer, io_uring_submit_and_wait(&ring, 1));
    if (entered < 0 && entered != -EINTR)
        errx(1, "io_uring_enter: %s", strerror(-entered));
    bool has_result = false;
    // Peeking at an empty queue could make a system call that is not counted.
    struct io_uring_cqe *completion;
    while (io_uring_cq_ready(&ring) && io_uring_peek_cqe(&ring, &completion) == 0) {
        if (completion->flags & IORING_CQE_F_NOTIF) {
            transfer->pending--;
            transfer->reported += completion->user_data != 0;
            transfer->copied += ((unsigned)completion->res & IORING_NOTIF_USAGE_ZC_COPIED) != 0;
        } else {
            transfer->pending += (completion->flags & IORING_CQE_F_MORE) != 0;
            *result = completion->res;
            has_result = true;
        }
        io_uring_cqe_seen(&ring, completion);
    }
    return has_result;
}

static int send_once(struct transfer *transfer, size_t length)
{
    struct io_uring_sqe *entry = io_uring_get_sqe(&ring);
    if (!entry)
        errx(1, "io_uring's submission queue is full");
    io_uring_prep_send_zc(entry, transfer->out, transfer->mapping + file_offset(transfer), length,
                          MSG_WAITALL, report_usage);
    entry->user_data = report_usage;
    int result = 0;
    while (!submit_and_wait(transfer, &result))
        continue;
    return result;
}

static void await_releases(struct transfer *transfer)
{
    int unused;
    while (transfer->pending)
        submit_and_wait(transfer, &unused);
}

size_t uring_move(struct transfer *transfer, size_t length)
{
    int result = send_once(transfer, length);
    if (result == -EINVAL && report_usage) {
        report_usage = 0;
        result = send_once(transfer, length);
    }
    if (result == -ENOMEM || result == -ENOBUFS) {
        await_releases(transfer);
        result = send_once(transfer, length);
    }
    if (result == -ENOMEM || result == -ENOBUFS)
        unavailable("io_uring's zero-copy send, within `ulimit -l`", -result);
    errno = -result;
    return or_exit(result, "io_uring's zero-copy send");
}

void uring_finish(struct transfer *transfer)
{
    await_releases(transfer);
    io_uring_queue_exit(&ring);
}

#else

void uring_prepare(UNUSED struct transfer *transfer)
{
    errx(EXIT_UNAVAILABLE, "built without liburing 2.3 or later (liburing-dev)");
}

size_t uring_move(UNUSED struct transfer *transfer, UNUSED size_t length)
{
    abort();
}

void uring_finish(UNUSED struct transfer *transfer)
{
    abort();
}

#endif
