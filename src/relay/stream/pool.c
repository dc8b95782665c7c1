#include "spliced/relay/stream/pool.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "spliced/base/pipe_budget.h"
#include "spliced/base/timer.h"

#define BUFFER_MEMORY (64 * MIB)
#define READ_WHEN_OVER_BUDGET (16 * KIB)
#define MAX_PIPES 1024U
#define MAX_IDLE_PIPES 16U
// With a smaller pipe, splice costs more than a copy.
#define SMALLEST_GOOD_PIPE (64 * KIB)
#define TRIM_PERIOD SECOND
#define RETRY_PERIOD SECOND

unsigned pool_budget_set(struct pool_budget *budget, uint64_t pipe_size, unsigned workers,
                         unsigned descriptor_limit)
{
    pipe_budget_refresh();
    pipe_size = pipe_budget_largest(pipe_size);
    // The kernel rounds a pipe's size up to a power of two.
    uint64_t capacity = (uint64_t)getpagesize();
    while (capacity < pipe_size)
        capacity *= 2;
    unsigned limit = (unsigned)MIN(pipe_budget_relay_max() / capacity, MAX_PIPES);
    limit = MAX(MIN(limit, descriptor_limit / 32), workers);
    budget->pipe_size = (unsigned)pipe_size;
    budget->pipe_limit = limit;
    budget->idle_limit = MIN(MAX(limit / workers / 2, 1), MAX_IDLE_PIPES);
    return 2 * limit;
}

static void close_pipe(struct pool *pool, struct pending_buffer *pipe)
{
    close(pipe->read_fd);
    close(pipe->write_fd);
    free(pipe);
    pool->budget->pipes_open--;
}

static struct pending_buffer *take_idle(struct pool *pool)
{
    struct pending_buffer *pipe = pool->idle;
    pool->idle = pipe->next;
    pool->idle_count--;
    pool->fewest_idle = MIN(pool->fewest_idle, pool->idle_count);
    return pipe;
}

static void on_trim(struct ev_loop *loop, ev_timer *trim, UNUSED int events)
{
    struct pool *pool = CONTAINER_OF(trim, struct pool, trim);
    for (unsigned unneeded = pool->fewest_idle; unneeded > 0; unneeded--)
        close_pipe(pool, take_idle(pool));
    pool->fewest_idle = pool->idle_count;
    if (pool->idle)
        timer_restart(loop, trim, TRIM_PERIOD);
}

void pool_init(struct pool *pool, struct ev_loop *loop, struct pool_budget *budget)
{
    *pool = (struct pool){.loop = loop, .budget = budget};
    ev_init(&pool->trim, on_trim);
}

void pool_free(struct pool *pool)
{
    while (pool->idle)
        close_pipe(pool, take_idle(pool));
    if (counter_read(&pool->lent) != counter_read(&pool->returned))
        log_error("a pipe was never returned to its pool; this is a bug in spliced");
}

// Returns the pipe's capacity, or a negative errno if it is too small to be of use.
static int grow_pipe(int fd, unsigned size)
{
    for (;; size /= 2) {
        int capacity = fcntl(fd, F_SETPIPE_SZ, size);
        if (capacity > 0)
            return capacity;
        if (size / 2 < SMALLEST_GOOD_PIPE)
            return -errno;
    }
}

static int open_pipe(unsigned size, struct pending_buffer **pipe)
{
    int fds[2];
    if (pipe2(fds, O_NONBLOCK | O_CLOEXEC) < 0)
        return -errno;
    AUTO_CLOSE int read_fd = fds[0];
    AUTO_CLOSE int write_fd = fds[1];
    int capacity = grow_pipe(write_fd, size);
    if (capacity < 0)
        return capacity;
    *pipe = malloc(sizeof(**pipe));
    if (!*pipe)
        return -ENOMEM;
    **pipe = (struct pending_buffer){.read_fd = take_fd(&read_fd),
                                     .write_fd = take_fd(&write_fd),
                                     .capacity = (uint32_t)capacity,
                                     .size_asked = size};
    return 0;
}

static const struct {
    const char *word, *cause;
} shortages[SHORTAGE_COUNT] = {
    {"budget", "all are held by slow receivers; a smaller pipe-size gives more pipes"},
    {"quota", "this user's quota is spent; raise fs.pipe-user-pages-soft"},
    {"descriptors", "no descriptor is free; raise the descriptor limit"},
    {"memory", "out of memory"},
};

const char *pipe_shortage_word(enum pipe_shortage shortage)
{
    return shortages[shortage].word;
}

static struct pending_buffer *note_shortage(struct pool *pool, enum pipe_shortage shortage)
{
    pool->last_shortage = shortage;
    counter_add(&pool->shortages[shortage], 1);
    log_limited(&pool->budget->shortage_log, LOG_LEVEL_WARN,
                "copying instead of splicing, for lack of pipes: %s", shortages[shortage].cause);
    return NULL;
}

static struct pending_buffer *make_pipe(struct pool *pool)
{
    nanoseconds now = clock_now();
    if (now < pool->retry_at)
        return note_shortage(pool, pool->last_shortage);
    unsigned others = pool->budget->pipes_open++;
    if (others >= pool->budget->pipe_limit ||
        (uint64_t)others * pool->budget->pipe_size > pipe_budget_relay_now()) {
        pool->budget->pipes_open--;
        return note_shortage(pool, SHORTAGE_BUDGET);
    }
    struct pending_buffer *pipe = NULL;
    int error = open_pipe(pool->budget->pipe_size, &pipe);
    if (error == 0)
        return pipe;
    pool->budget->pipes_open--;
    pool->retry_at = now + RETRY_PERIOD;
    if (error == -EPERM)
        return note_shortage(pool, SHORTAGE_QUOTA);
    return note_shortage(pool, error == -ENOMEM ? SHORTAGE_MEMORY : SHORTAGE_DESCRIPTORS);
}

struct pending_buffer *pool_borrow_pipe(struct pool *pool)
{
    struct pending_buffer *pipe = pool->idle ? take_idle(pool) : make_pipe(pool);
    if (pipe)
        counter_add(&pool->lent, 1);
    return pipe;
}

struct pending_buffer *pool_adopt_pipe(struct pool *pool, int read_fd, int write_fd)
{
    struct pending_buffer *pipe = malloc(sizeof(*pipe));
    if (!pipe) {
        close(read_fd);
        close(write_fd);
        return NULL;
    }
    // Its `size_asked` is 0, so pool_return closes it.
    *pipe = (struct pending_buffer){.read_fd = read_fd, .write_fd = write_fd};
    pool->budget->pipes_open++;
    counter_add(&pool->lent, 1);
    return pipe;
}

struct pending_buffer *pool_borrow_buffer(struct pool *pool, const void *bytes, size_t length)
{
    struct pending_buffer *buffer = malloc(sizeof(*buffer) + length);
    if (!buffer)
        return NULL;
    *buffer = (struct pending_buffer){.read_fd = -1, .write_fd = -1, .capacity = (uint32_t)length};
    memcpy(buffer->bytes, bytes, length);
    pool->budget->buffered_bytes += length;
    return buffer;
}

size_t pool_read_allowance(const struct pool *pool, size_t wanted)
{
    size_t buffered = atomic_load_explicit(&pool->budget->buffered_bytes, memory_order_relaxed);
    return buffered < BUFFER_MEMORY ? wanted : MIN(wanted, READ_WHEN_OVER_BUDGET);
}

void pool_return(struct pool *pool, struct pending_buffer *buffer, bool is_empty)
{
    if (!pending_buffer_is_pipe(buffer)) {
        pool->budget->buffered_bytes -= buffer->capacity;
        free(buffer);
        return;
    }
    counter_add(&pool->returned, 1);
    if (!is_empty || pool->idle_count >= pool->budget->idle_limit ||
        buffer->size_asked != pool->budget->pipe_size) {
        close_pipe(pool, buffer);
        return;
    }
    buffer->next = pool->idle;
    pool->idle = buffer;
    pool->idle_count++;
    if (!ev_is_active(&pool->trim)) {
        pool->fewest_idle = pool->idle_count;
        timer_restart(pool->loop, &pool->trim, TRIM_PERIOD);
    }
}
