// If the file is replaced, the client still gets the old one whole. If it shrinks or is written to,
// the client gets a reset, so that a partial or mixed copy never looks complete.
#include "relay/stream/file_source.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "relay/stream/bandwidth.h"
#include "relay/stream/extra_state.h"
#include "relay/stream/transfer.h"
#include "spliced/base/map.h"
#include "spliced/base/socket.h"
#include "spliced/base/thread_pool.h"

#define MAX_PER_TURN (8 * MIB)
#define READ_PER_TURN (128 * KIB)

struct file_source {
    struct task task;
    struct relay_context *context;
    struct relay *relay;
    struct list orphan; // linked while a turn outlives the relay
    bool is_busy;
    int client_fd;

    // Only the pool's thread may touch these while `is_busy` is set.
    int fd;
    off_t offset, size;
    nanoseconds modified;
    uint8_t *buffer; // if the worker must see this turn's bytes
    size_t max, moved;
    int socket_error;
    const char *file_problem;
    char path[];
};

// The value is only compared for equality, so it may wrap.
static nanoseconds modified_at(const struct stat *status)
{
    return (nanoseconds)((uint64_t)status->st_mtim.tv_sec * SECOND +
                         (uint64_t)status->st_mtim.tv_nsec);
}

// These two return NULL, or the problem in words.
static const char *open_file(struct file_source *source)
{
    struct stat status;
    source->fd = open(source->path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (source->fd < 0 || fstat(source->fd, &status) < 0)
        return error_text(errno);
    source->size = status.st_size;
    source->modified = modified_at(&status);
    return S_ISREG(status.st_mode) ? NULL : "it is not a regular file";
}

static const char *find_change(const struct file_source *source)
{
    struct stat status;
    if (fstat(source->fd, &status) < 0)
        return error_text(errno);
    bool is_same = status.st_size == source->size && modified_at(&status) == source->modified;
    return is_same ? NULL : "it changed while it was being sent; rename a new file over it instead";
}

static bool is_file_error(int error)
{
    return error == EIO || error == EINVAL || error == ESTALE || error == EOVERFLOW;
}

static void work(struct task *task)
{
    struct file_source *source = CONTAINER_OF(task, struct file_source, task);
    if (source->fd < 0)
        source->file_problem = open_file(source);
    if (source->file_problem || source->offset == source->size)
        return;
    size_t left = (size_t)MIN(source->size - source->offset, (off_t)source->max);
    off_t offset = source->offset;
    ssize_t moved = source->buffer ? pread(source->fd, source->buffer, left, offset)
                                   : sendfile(source->client_fd, source->fd, &offset, left);
    if (moved > 0) {
        source->moved = (size_t)moved;
        source->offset += moved;
        source->file_problem = find_change(source);
    } else if (moved == 0) {
        source->file_problem = "it shrank while it was being sent";
    } else if (errno == EINTR) {
        return;
    } else if (source->buffer || is_file_error(errno)) {
        source->file_problem = error_text(errno);
    } else if (errno != EAGAIN) {
        source->socket_error = -errno;
    }
}

// An observer that joined while sendfile ran has not seen that turn's bytes.
static void report_unseen(const struct relay *relay)
{
    for (struct relay_observer *at = relay->observers; at; at = at->next)
        if (at->calls->missed)
            at->calls->missed(at, SIDE_SERVER, relay->directions[SIDE_SERVER].offset);
}

static void on_done(struct message *message)
{
    static struct log_limit problem_log;
    struct file_source *source = CONTAINER_OF(message, struct file_source, task.done);
    struct relay_context *context = source->context;
    struct relay *relay = source->relay;
    context->now = clock_now();
    source->is_busy = false;
    counter_add(&context->calls[CALL_SENDFILE], !source->buffer);
    if (source->moved)
        transfer_take(context, relay, SIDE_SERVER, source->buffer, source->moved);
    if (!source->buffer)
        report_unseen(relay);
    free(source->buffer);
    source->buffer = NULL;
    if (source->socket_error) {
        relay_fail(relay, SIDE_CLIENT, source->socket_error);
    } else if (source->file_problem) {
        log_limited(&problem_log, LOG_LEVEL_WARN, "cannot send %s: %s", source->path,
                    source->file_problem);
        relay->directions[SIDE_SERVER].is_at_end = true;
        relay_abort(relay, SIDE_SERVER, CLOSE_FILE_ERROR);
    } else if (source->offset == source->size && !relay->directions[SIDE_SERVER].pending) {
        transfer_end(context, relay, SIDE_SERVER);
    }
    context->settle(context, relay);
}

static void close_file(struct task *task)
{
    close_fd(&CONTAINER_OF(task, struct file_source, task)->fd);
}

static void destroy(struct task *task)
{
    close_file(task);
    free(CONTAINER_OF(task, struct file_source, task));
}

// The last close of a replaced file frees its blocks, which can be slow, so the pool does it.
static void discard(struct task *task)
{
    struct file_source *source = CONTAINER_OF(task, struct file_source, task);
    close_fd(&source->client_fd);
    free(source->buffer);
    *task = (struct task){
        .work = close_file, .discard = destroy, .key = task->key, .is_abandoned = true};
    if (source->fd < 0 || task_submit(task) < 0)
        destroy(task);
}

struct file_source *file_source_new(struct relay_context *context, struct relay *relay,
                                    const char *path)
{
    struct file_source *source = malloc(sizeof(*source) + strlen(path) + 1);
    if (!source)
        return NULL;
    *source = (struct file_source){
        .task = {.done.deliver = on_done,
                 .mailbox = context->mailbox,
                 .key = hash_bytes(path, strlen(path), 0),
                 .work = work,
                 .discard = discard},
        .context = context,
        .relay = relay,
        .client_fd = relay_fd(relay, SIDE_CLIENT),
        .fd = -1,
    };
    memcpy(source->path, path, strlen(path) + 1);
    return source;
}

bool file_source_is_busy(const struct file_source *source)
{
    return source->is_busy;
}

bool file_source_wants_turn(const struct file_source *source)
{
    const struct relay *relay = source->relay;
    return !source->is_busy && !relay->directions[SIDE_SERVER].is_at_end &&
           gate_allows_read(&relay->extra->gates[SIDE_SERVER]) && !relay_is_aborting(relay);
}

void file_source_take_turn(struct file_source *source)
{
    bool must_copy =
        source->relay->observers || !extra_takes_plaintext(source->relay->extra, SIDE_CLIENT);
    source->max = bandwidth_allowance(source->relay, must_copy ? READ_PER_TURN : MAX_PER_TURN);
    source->buffer = must_copy ? malloc(READ_PER_TURN) : NULL;
    source->moved = 0;
    source->is_busy = (source->buffer || !must_copy) && task_submit(&source->task) == 0;
    if (!source->is_busy)
        relay_fail(source->relay, SIDE_SERVER, -ENOMEM);
}

void file_source_save(const struct file_source *source, struct saved_file *saved)
{
    *saved = (struct saved_file){source->path, source->fd, (uint64_t)source->offset,
                                 (uint64_t)source->size, source->modified};
}

void file_source_restore(struct file_source *source, const struct saved_file *saved)
{
    source->fd = saved->fd;
    source->offset = (off_t)saved->offset;
    source->size = (off_t)saved->size;
    source->modified = saved->modified;
}

static void on_orphan_done(struct message *message)
{
    struct file_source *source = CONTAINER_OF(message, struct file_source, task.done);
    list_remove(&source->orphan);
    discard(&source->task);
}

void file_source_free(struct file_source *source)
{
    // The close may have to wait for a disk, but the reset need not.
    if (source->is_busy)
        socket_disconnect(source->client_fd);
    if (task_withdraw(&source->task) == 0) {
        discard(&source->task);
        return;
    }
    // Only the worker may close the socket. libev tells epoll of a stopped watcher at its next
    // event, and rebuilds the whole epoll set if the descriptor was closed meanwhile.
    source->task.done.deliver = on_orphan_done;
    list_append(&source->context->orphaned_files, &source->orphan);
}

void file_source_abandon_orphans(struct relay_context *context)
{
    list_for_each (struct file_source, source, &context->orphaned_files, orphan) {
        list_remove(&source->orphan);
        task_abandon(&source->task);
    }
}
