// Callers fill one buffer under a mutex while the thread writes the other.
#include "spliced/base/line_writer.h"
#include "spliced/base/failure.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>

#include "spliced/base/file.h"
#include "spliced/base/thread.h"

#define BUFFER_SIZE MIB
// Lines accumulate during this delay between writes, so a busy caller seldom pays for a wake-up.
#define WRITE_DELAY (10 * MILLISECOND)
// A reader that takes nothing for this long is abandoned, if a switch to another file is waiting.
#define STALL_MILLISECONDS 500

enum writer_state {
    WRITER_RUNNING,
    WRITER_PAUSING, // the thread is to write the buffered lines and end
    WRITER_PAUSED,  // it has done so
    WRITER_CLOSING,
};

struct line_writer {
    pthread_t thread;
    const char *thread_name;
    bool is_joined;
    _Atomic unsigned owners; // the caller, and the thread, which a stalled write may keep alive
    _Atomic uint64_t dropped;
    _Atomic uint64_t waiting; // lines that are neither written nor dropped
    _Atomic int error;        // of the last write
    int fd;
    int taken_fd; // `next_fd`, while the last lines for `fd` are written
    bool is_file;
    struct syslog_target syslog; // of `fd`
    char *writing;
    struct {
        char *line;    // a line that a failed write left unfinished
        size_t length; // 0 if there is none
        size_t written;
        off_t file_size; // just after that write
    } torn;

    pthread_mutex_t lock; // guards the fields below
    pthread_cond_t has_work, must_stop;
    char *filling;
    size_t filled;
    int next_fd;
    struct syslog_target next_syslog;
    size_t switch_at; // the offset in `filling` from which lines belong to `next_fd`
    enum writer_state state;
};

static bool is_other_file(const struct line_writer *writer, int fd)
{
    struct stat present, next;
    return fd >= 0 && fstat(writer->fd, &present) == 0 && fstat(fd, &next) == 0 &&
           !file_is_same(&present, &next);
}

static bool has_other_file_waiting(struct line_writer *writer)
{
    // Use a copy outside the lock, because fstat may stall and callers must never wait for the
    // lock.
    pthread_mutex_lock(&writer->lock);
    int next_fd = writer->next_fd < 0 ? writer->taken_fd : writer->next_fd;
    AUTO_CLOSE int copy = next_fd < 0 ? -1 : fcntl(next_fd, F_DUPFD_CLOEXEC, 0);
    pthread_mutex_unlock(&writer->lock);
    return is_other_file(writer, copy);
}

static bool wait_for_room(struct line_writer *writer)
{
    while (poll(&(struct pollfd){.fd = writer->fd, .events = POLLOUT}, 1, STALL_MILLISECONDS) == 0)
        if (has_other_file_waiting(writer))
            return false;
    return true;
}

static size_t write_until_error(struct line_writer *writer, const char *bytes, size_t length)
{
    // The descriptor may be shared, so it has to stay blocking. POLLOUT promises room for only
    // PIPE_BUF bytes.
    size_t max = writer->is_file ? length : PIPE_BUF;
    size_t done = 0;
    while (done < length && (writer->is_file || wait_for_room(writer))) {
        ssize_t written = write(writer->fd, bytes + done, MIN(length - done, max));
        if (written < 0 && error_is_transient(-errno))
            continue;
        writer->error = written < 0 ? -errno : 0;
        if (written <= 0)
            break;
        done += (size_t)written;
    }
    return done;
}

// Other processes may write to the same pipe, where only a write of up to PIPE_BUF bytes is atomic.
static size_t piece_length(const char *lines, size_t length, bool is_file)
{
    const char *end = is_file || length <= PIPE_BUF ? NULL : memrchr(lines, '\n', PIPE_BUF);
    return end ? (size_t)(end - lines) + 1 : length;
}

static off_t file_size(const struct line_writer *writer)
{
    struct stat status;
    return writer->is_file && fstat(writer->fd, &status) == 0 ? status.st_size : -1;
}

// Returns whether the next line can start. Finishing a torn line is better than removing it,
// because programs that follow a log read it all again if it shrinks.
static bool finish_torn_line(struct line_writer *writer)
{
    if (writer->torn.length == 0)
        return true;
    if (file_size(writer) == writer->torn.file_size) {
        writer->torn.written += write_until_error(writer, writer->torn.line + writer->torn.written,
                                                  writer->torn.length - writer->torn.written);
        writer->torn.file_size = file_size(writer);
        if (writer->torn.written < writer->torn.length)
            return false;
    } else {
        // Someone has truncated or extended the file, so the line cannot be finished.
        writer->dropped++;
    }
    writer->torn.length = 0;
    return true;
}

// Call before leaving a file. Otherwise its next writer would append to the torn line.
static void finish_or_remove_torn_line(struct line_writer *writer)
{
    if (finish_torn_line(writer))
        return;
    off_t start = writer->torn.file_size - (off_t)writer->torn.written;
    if (writer->is_file && ftruncate(writer->fd, start) == 0)
        lseek(writer->fd, start, SEEK_SET);
    writer->torn.length = 0;
    writer->dropped++;
}

// Keeps the line in which writing stopped after `done` bytes. Returns where the next one starts.
static size_t keep_torn_line(struct line_writer *writer, const char *lines, size_t length,
                             size_t done)
{
    const char *before = memrchr(lines, '\n', done);
    const char *start = before ? before + 1 : lines;
    const char *last = memchr(lines + done, '\n', length - done);
    if (start == lines + done || !last)
        return done;
    writer->torn.length = (size_t)(last + 1 - start);
    writer->torn.written = (size_t)(lines + done - start);
    writer->torn.file_size = file_size(writer);
    memcpy(writer->torn.line, start, writer->torn.length);
    return (size_t)(last + 1 - lines);
}

static uint64_t count_lines(const char *bytes, size_t length)
{
    uint64_t count = 0;
    for (const char *at = bytes; (at = memchr(at, '\n', length - (size_t)(at - bytes))); at++)
        count++;
    return count;
}

// A stalled syslog daemon must not hold up a switch, an upgrade or the exit.
static bool may_wait_for_syslog(struct line_writer *writer)
{
    pthread_mutex_lock(&writer->lock);
    bool may_wait = writer->state == WRITER_RUNNING && writer->next_fd < 0 && writer->taken_fd < 0;
    pthread_mutex_unlock(&writer->lock);
    return may_wait;
}

static void count_undelivered(struct line_writer *writer)
{
    unsigned count = syslog_take_undelivered(writer->fd, &writer->syslog);
    writer->dropped += count;
    if (count)
        writer->error = -ECONNREFUSED;
}

static void send_lines(struct line_writer *writer, const char *lines, size_t length)
{
    const char *end = lines + length;
    for (const char *newline; (newline = memchr(lines, '\n', (size_t)(end - lines)));) {
        count_undelivered(writer);
        int result = syslog_send(writer->fd, &writer->syslog, lines, (size_t)(newline - lines));
        if (result == -EINTR || (result == -EAGAIN && may_wait_for_syslog(writer)))
            continue;
        const char *next = result == -EAGAIN ? end : newline + 1;
        uint64_t count = count_lines(lines, (size_t)(next - lines));
        writer->error = result;
        writer->waiting -= count;
        writer->dropped += result < 0 ? count : 0;
        lines = next;
    }
    count_undelivered(writer);
}

static void write_lines(struct line_writer *writer, const char *lines, size_t length)
{
    if (length == 0)
        return;
    if (syslog_target_is_set(&writer->syslog)) {
        send_lines(writer, lines, length);
        return;
    }
    struct stat status;
    writer->is_file = fstat(writer->fd, &status) == 0 && S_ISREG(status.st_mode);
    size_t done = 0;
    for (bool has_room = finish_torn_line(writer); has_room && done < length;) {
        size_t piece = piece_length(lines + done, length - done, writer->is_file);
        size_t written = write_until_error(writer, lines + done, piece);
        writer->waiting -= count_lines(lines + done, written);
        done += written;
        has_room = written == piece;
    }
    writer->waiting -= count_lines(lines + done, length - done);
    done = keep_torn_line(writer, lines, length, done);
    writer->dropped += count_lines(lines + done, length - done);
}

static void destroy(struct line_writer *writer)
{
    close_fd(&writer->fd);
    close_fd(&writer->next_fd);
    free(writer->filling);
    free(writer->writing);
    free(writer->torn.line);
    free(writer);
}

static void release(struct line_writer *writer)
{
    if (--writer->owners == 0)
        destroy(writer);
}

// Returns whether the thread should go on. `was_pausing` means that the last write began after the
// request to pause.
static bool delay(struct line_writer *writer, bool was_pausing)
{
    struct timespec until = to_timespec(clock_now() + WRITE_DELAY);
    pthread_mutex_lock(&writer->lock);
    if (writer->state == WRITER_RUNNING)
        pthread_cond_timedwait(&writer->must_stop, &writer->lock, &until);
    bool pauses = was_pausing && writer->state == WRITER_PAUSING;
    if (pauses)
        writer->state = WRITER_PAUSED;
    pthread_mutex_unlock(&writer->lock);
    return !pauses;
}

static void *run(void *argument)
{
    struct line_writer *writer = argument;
    for (;;) {
        pthread_mutex_lock(&writer->lock);
        while (!writer->filled && writer->next_fd < 0 && writer->state == WRITER_RUNNING)
            pthread_cond_wait(&writer->has_work, &writer->lock);
        char *lines = writer->filling;
        size_t length = writer->filled;
        writer->taken_fd = take_fd(&writer->next_fd);
        size_t switch_at = writer->taken_fd < 0 ? length : writer->switch_at;
        struct syslog_target next_syslog = writer->next_syslog;
        enum writer_state state = writer->state;
        writer->filling = writer->writing;
        writer->writing = lines;
        writer->filled = 0;
        pthread_mutex_unlock(&writer->lock);

        write_lines(writer, lines, switch_at);
        if (writer->taken_fd >= 0) {
            if (is_other_file(writer, writer->taken_fd))
                finish_or_remove_torn_line(writer);
            close(writer->fd);
            writer->fd = take_fd(&writer->taken_fd);
            writer->syslog = next_syslog;
            write_lines(writer, lines + switch_at, length - switch_at);
        }
        if (state == WRITER_CLOSING) {
            finish_or_remove_torn_line(writer);
            release(writer);
            return NULL;
        }
        if (!delay(writer, state == WRITER_PAUSING)) {
            finish_or_remove_torn_line(writer);
            return NULL;
        }
    }
}

int line_writer_open(int fd, const char *thread_name, struct line_writer **writer)
{
    struct line_writer *made = malloc(sizeof(*made));
    if (!made) {
        close(fd);
        return -ENOMEM;
    }
    *made = (struct line_writer){
        .thread_name = thread_name,
        .owners = 2,
        .fd = fd,
        .taken_fd = -1,
        .next_fd = -1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .has_work = PTHREAD_COND_INITIALIZER,
        .filling = malloc(BUFFER_SIZE),
        .writing = malloc(BUFFER_SIZE),
        .torn.line = malloc(BUFFER_SIZE),
    };
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&made->must_stop, &monotonic);
    int result = -ENOMEM;
    if (made->filling && made->writing && made->torn.line)
        result = thread_start(&made->thread, thread_name, run, made);
    if (result < 0)
        destroy(made);
    else
        *writer = made;
    return result;
}

int line_writer_append(struct line_writer *writer, const char *line, size_t length)
{
    pthread_mutex_lock(&writer->lock);
    bool fits = length <= BUFFER_SIZE - writer->filled;
    if (fits) {
        memcpy(writer->filling + writer->filled, line, length);
        writer->filled += length;
        writer->waiting++;
        pthread_cond_signal(&writer->has_work);
    } else {
        writer->dropped++;
    }
    pthread_mutex_unlock(&writer->lock);
    return fits ? 0 : -ENOBUFS;
}

void line_writer_switch(struct line_writer *writer, int fd)
{
    line_writer_switch_to(writer, fd, &(struct syslog_target){0});
}

void line_writer_switch_to(struct line_writer *writer, int fd, const struct syslog_target *syslog)
{
    pthread_mutex_lock(&writer->lock);
    int unused = writer->next_fd;
    if (unused < 0)
        writer->switch_at = writer->filled;
    writer->next_fd = fd;
    writer->next_syslog = *syslog;
    pthread_cond_signal(&writer->has_work);
    pthread_mutex_unlock(&writer->lock);
    close_fd(&unused);
}

void line_writer_count_drops(struct line_writer *writer, uint64_t count)
{
    writer->dropped += count;
}

static void ask_to_stop(struct line_writer *writer, enum writer_state state)
{
    pthread_mutex_lock(&writer->lock);
    if (writer->state != WRITER_PAUSED)
        writer->state = state;
    pthread_cond_signal(&writer->has_work);
    pthread_cond_signal(&writer->must_stop);
    pthread_mutex_unlock(&writer->lock);
}

void line_writer_pause(struct line_writer *writer, nanoseconds deadline)
{
    if (!writer || writer->is_joined)
        return;
    ask_to_stop(writer, WRITER_PAUSING);
    writer->is_joined = thread_join_by(writer->thread, deadline) == 0;
}

void line_writer_resume(struct line_writer *writer)
{
    if (!writer)
        return;
    pthread_mutex_lock(&writer->lock);
    bool has_paused = writer->state == WRITER_PAUSED;
    writer->state = WRITER_RUNNING;
    pthread_mutex_unlock(&writer->lock);
    if (has_paused && !writer->is_joined)
        pthread_join(writer->thread, NULL);
    if (has_paused || writer->is_joined)
        writer->is_joined =
            thread_start_retrying(&writer->thread, writer->thread_name, run, writer) < 0;
}

uint64_t line_writer_unwritten(struct line_writer *writer)
{
    return writer ? writer->dropped + writer->waiting : 0;
}

int line_writer_fd(const struct line_writer *writer)
{
    return writer && writer->is_joined && !syslog_target_is_set(&writer->syslog) ? writer->fd : -1;
}

uint64_t line_writer_dropped(struct line_writer *writer)
{
    return writer->dropped;
}

int line_writer_error(struct line_writer *writer)
{
    return writer->error;
}

void line_writer_close(struct line_writer *writer, nanoseconds timeout)
{
    if (!writer)
        return;
    if (writer->is_joined) {
        destroy(writer);
        return;
    }
    ask_to_stop(writer, WRITER_CLOSING);
    if (thread_join_by(writer->thread, clock_now() + timeout) < 0)
        pthread_detach(writer->thread);
    release(writer);
}
