// A chunk is mapped only while a thread works on it, so memory does not grow with the file. Copying
// with pread costs more, and needs chunks so small that the threads keep waiting for each other.
#include "ctl/capture/sweep.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "spliced/base/thread.h"

#define MAX_CHUNK (32 * MIB)
#define MIN_CHUNKS 32
// Room before a chunk for the start of the block that reaches into it.
#define HEADROOM (128 * KIB)
#define MAX_THREADS 8

struct sweep {
    struct reader *reader;
    const struct needle *needle;
    struct sweep_findings *findings;
    int fd;
    uint64_t start, chunk_count;
    size_t chunk_size;
    _Atomic uint64_t claimed, turn;
    atomic_bool is_over;
    int result;
    pthread_mutex_t lock;
    pthread_cond_t turned;
};

static void wait_for_turn(struct sweep *sweep, uint64_t index)
{
    pthread_mutex_lock(&sweep->lock);
    while (sweep->turn != index)
        pthread_cond_wait(&sweep->turned, &sweep->lock);
    pthread_mutex_unlock(&sweep->lock);
}

static void pass_turn(struct sweep *sweep)
{
    pthread_mutex_lock(&sweep->lock);
    sweep->turn++;
    pthread_mutex_unlock(&sweep->lock);
    pthread_cond_broadcast(&sweep->turned);
}

static atomic_bool has_shrunk;
static size_t page_size;

// SIGBUS: the file was truncated under our mapping. Map zeros there until the sweep has stopped.
static void on_lost_page(UNUSED int number, siginfo_t *fault, UNUSED void *context)
{
    char *page = (char *)fault->si_addr - (uintptr_t)fault->si_addr % page_size;
    has_shrunk = true;
    if (mmap(page, page_size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
        MAP_FAILED)
        _exit(2);
}

// Passes the reader the blocks that end in this chunk. Returns whether to continue.
static bool take_chunk(struct sweep *sweep, const char *chunk, uint64_t offset)
{
    struct reader *reader = sweep->reader;
    while (sweep->result > 0 && reader->offset + HEADROOM < offset)
        sweep->result = reader_step(reader);
    if (sweep->result <= 0)
        return false;
    ssize_t length = 1;
    while (length > 0 && !has_shrunk && reader->offset < offset + sweep->chunk_size) {
        const char *block = chunk + (ptrdiff_t)(reader->offset - offset);
        size_t left = (size_t)(offset + sweep->chunk_size - reader->offset);
        length = reader_take(reader, (struct bytes){block, left});
    }
    if (length < 0)
        sweep->result = (int)length;
    return length >= 0 && !sweep->findings->wants_stop;
}

static void *work(void *argument)
{
    struct sweep *sweep = argument;
    struct sweep_findings *findings = sweep->findings;
    size_t length = sweep->chunk_size + sweep->needle->bytes.length - 1;
    while (!sweep->is_over) {
        uint64_t index = sweep->claimed++;
        if (index >= sweep->chunk_count)
            break;
        uint64_t offset = sweep->start + index * sweep->chunk_size;
        uint64_t map_from = (offset - MIN(offset, HEADROOM)) / page_size * page_size;
        size_t map_length = (size_t)(offset - map_from) + length;
        char *map = mmap(NULL, map_length, PROT_READ, MAP_SHARED, sweep->fd, (off_t)map_from);
        bool is_mapped = map != MAP_FAILED;
        const char *chunk = is_mapped ? map + (offset - map_from) : NULL;
        const char *match = is_mapped ? needle_find(sweep->needle, chunk, length) : NULL;

        wait_for_turn(sweep, index);
        // The reader continues with ordinary reads, and will report the cause.
        if (!is_mapped || has_shrunk)
            sweep->is_over = true;
        if (!sweep->is_over) {
            if (findings->clear_to != offset)
                findings->clear_from = offset;
            findings->clear_to = offset + (match ? (size_t)(match - chunk) : sweep->chunk_size);
            sweep->is_over = !take_chunk(sweep, chunk, offset);
        }
        pass_turn(sweep);
        if (is_mapped)
            munmap(map, map_length);
    }
    return NULL;
}

int sweep_run(struct reader *reader, const struct needle *needle, struct sweep_findings *findings)
{
    size_t chunk_size = (size_t)MIN(MAX(reader->input.size / MIN_CHUNKS / MIB, 1) * MIB, MAX_CHUNK);
    if (!reader->has_offsets ||
        reader->input.size <= reader->offset + chunk_size + needle->bytes.length)
        return 1;
    struct sweep sweep = {
        .reader = reader,
        .needle = needle,
        .findings = findings,
        .fd = reader->input.fd,
        .start = reader->offset,
        .chunk_count = (reader->input.size - reader->offset - needle->bytes.length) / chunk_size,
        .chunk_size = chunk_size,
        .result = 1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .turned = PTHREAD_COND_INITIALIZER,
    };
    page_size = (size_t)getpagesize();
    has_shrunk = false;
    struct sigaction before;
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_lost_page, .sa_flags = SA_SIGINFO},
              &before);
    cpu_set_t cpus;
    size_t wanted = sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? (size_t)CPU_COUNT(&cpus) : 1;
    wanted = (size_t)MIN(MIN(wanted, MAX_THREADS), sweep.chunk_count);
    pthread_t threads[MAX_THREADS];
    size_t started = 0;
    while (started + 1 < wanted && thread_start(&threads[started], "grep", work, &sweep) == 0)
        started++;
    work(&sweep);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    sigaction(SIGBUS, &before, NULL);
    return sweep.result;
}
