#include "ctl/replay/session.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include "ctl/capture/spool.h"
#include "spliced/base/failure.h"

struct session *session_new(struct list *sessions, uint64_t number)
{
    struct session *session = malloc(sizeof(*session));
    if (!session)
        return NULL;
    *session = (struct session){.number = number, .fd = -1, .spill_fd = -1};
    list_append(sessions, &session->node);
    return session;
}

void session_free(struct session *session)
{
    close_fd(&session->fd);
    close_fd(&session->spill_fd);
    list_remove(&session->node);
    free(session);
}

int session_wait(const struct session *session, short events, nanoseconds deadline)
{
    struct pollfd socket = {.fd = session->fd, .events = events};
    int count;
    do {
        struct timespec left = to_timespec(MAX(deadline - clock_now(), 0));
        count = ppoll(&socket, 1, &left, NULL);
    } while (count < 0 && errno == EINTR);
    return socket.revents;
}

static size_t receive(struct session *session, char *bytes, size_t max)
{
    if (session->is_at_end)
        return 0;
    ssize_t length = recv(session->fd, bytes, max, 0);
    if (length <= 0) {
        session->is_at_end = length == 0 || !error_is_transient(-errno);
        return 0;
    }
    session->received += (size_t)length;
    session->last_read_at = clock_now();
    return (size_t)length;
}

size_t session_read(struct session *session, char *bytes, size_t max)
{
    if (session->spill_start == session->spill_end)
        return receive(session, bytes, max);
    max = (size_t)MIN(max, session->spill_end - session->spill_start);
    ssize_t length = pread(session->spill_fd, bytes, max, (off_t)session->spill_start);
    session->spill_start += (size_t)MAX(length, 0);
    if (length <= 0 || session->spill_start == session->spill_end)
        session->spill_start = session->spill_end = 0;
    return (size_t)MAX(length, 0);
}

int session_read_ahead(struct session *session, char *buffer, size_t size, bool keeps)
{
    size_t length = receive(session, buffer, size);
    if (!keeps || length == 0) {
        session->discarded += length;
        return 0;
    }
    if (session->spill_fd < 0)
        session->spill_fd = open(spool_folder(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (session->spill_fd < 0)
        return -errno;
    ssize_t written = pwrite(session->spill_fd, buffer, length, (off_t)session->spill_end);
    if (written != (ssize_t)length)
        return written < 0 ? -errno : -ENOSPC;
    session->spill_end += length;
    return 0;
}

static void add_to_excerpt(const struct session *session, struct excerpt *excerpt,
                           const char *bytes, size_t length)
{
    if (!session->is_excerpt_open || !bytes)
        return;
    length = MIN(length, EXCERPT_SIZE - excerpt->length);
    memcpy(excerpt->bytes + excerpt->length, bytes, length);
    excerpt->length += length;
}

static void keep_last(struct excerpt *excerpt, const char *bytes, size_t length)
{
    size_t added = MIN(length, EXCERPT_SIZE);
    size_t kept = MIN(excerpt->length, EXCERPT_SIZE - added);
    memmove(excerpt->bytes, excerpt->bytes + excerpt->length - kept, kept);
    memcpy(excerpt->bytes + kept, bytes + length - added, added);
    excerpt->length = kept + added;
}

static void differ(struct session *session, enum verdict verdict)
{
    if (session->verdict != VERDICT_SAME)
        return;
    session->verdict = verdict;
    session->is_excerpt_open = true;
}

void session_compare(struct session *session, const char *expected, const char *actual,
                     size_t length)
{
    size_t same = 0;
    if (session->verdict == VERDICT_SAME) {
        same = !expected || memcmp(expected, actual, length) == 0 ? length : 0;
        while (same < length && expected[same] == actual[same])
            same++;
        session->matched += same;
        keep_last(&session->before, actual, same);
    }
    if (same == length)
        return;
    differ(session, VERDICT_DIFFERENT);
    add_to_excerpt(session, &session->expected, expected ? expected + same : NULL, length - same);
    add_to_excerpt(session, &session->actual, actual + same, length - same);
}

void session_note_missing(struct session *session, const char *expected, size_t length)
{
    differ(session, VERDICT_SHORTER);
    add_to_excerpt(session, &session->expected, expected, length);
}

void session_note_surplus(struct session *session, const char *actual, size_t length)
{
    differ(session, VERDICT_LONGER);
    add_to_excerpt(session, &session->actual, actual, length);
}
