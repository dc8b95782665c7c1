#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "spliced/base/clock.h"
#include "transfer.h"

#define USAGE "usage: transfer file|socket METHOD SIZE FILE PERIOD MICROSECONDS CPU OTHER_CPU"

size_t or_exit(ssize_t result, const char *what)
{
    if (result < 0)
        err(errno == ENOSYS ? EXIT_UNAVAILABLE : 1, "%s", what);
    return (size_t)result;
}

void unavailable(const char *what, int error)
{
    errx(EXIT_UNAVAILABLE, "%s: %s", what, strerror(error));
}

void pin_to(size_t cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    or_exit(sched_setaffinity(0, sizeof set, &set), "pinning to a CPU");
}

void open_pipe(int ends[2])
{
    or_exit(pipe2(ends, O_CLOEXEC), "pipe");
    if (fcntl(ends[0], F_SETPIPE_SZ, (int)MAX_SIZE) < 0)
        unavailable("a 1 MiB pipe, within fs.pipe-max-size and fs.pipe-user-pages-soft", errno);
}

void prepare_pipe(struct transfer *transfer)
{
    open_pipe(transfer->pipe);
}

size_t write_out(struct transfer *transfer, const char *data, size_t length)
{
    for (size_t done = 0; done < length;)
        done +=
            or_exit(COUNTED(transfer, send(transfer->out, data + done, length - done, 0)), "send");
    return length;
}

size_t empty_pipe(struct transfer *transfer, int from, int to, size_t length)
{
    for (size_t left = length; left;)
        left -=
            or_exit(COUNTED(transfer, splice(from, NULL, to, NULL, left, 0)), "splice from a pipe");
    return length;
}

static size_t number(const char *word, size_t min, size_t max)
{
    char *end;
    unsigned long long value = strtoull(word, &end, 10);
    if (end == word || *end || value < min || value > max)
        errx(2, "'%s' is not a number from %zu to %zu\n" USAGE, word, min, max);
    return (size_t)value;
}

static const struct method *find_method(const struct method *method, const char *name)
{
    for (; method->name; method++)
        if (strcmp(method->name, name) == 0)
            return method;
    errx(2, "there is no method '%s'\n" USAGE, name);
}

static void map_file(struct transfer *transfer, int file, size_t period)
{
    struct stat status;
    or_exit(fstat(file, &status), "fstat");
    transfer->in = file;
    transfer->file_size = (size_t)status.st_size;
    if (!transfer->file_size || transfer->file_size % period)
        errx(1, "the file is not a whole number of periods");
    transfer->mapping =
        mmap(NULL, transfer->file_size, PROT_READ, MAP_SHARED | MAP_POPULATE, file, 0);
    if (transfer->mapping == MAP_FAILED)
        err(1, "mapping the file");
}

static void connect_source(struct transfer *transfer, struct ends *ends)
{
    connect_pair(&ends->source, &transfer->in);
    ends->message = transfer->size;
    transfer->poller = (int)or_exit(epoll_create1(EPOLL_CLOEXEC), "epoll_create1");
    struct epoll_event event = {.events = EPOLLIN};
    or_exit(epoll_ctl(transfer->poller, EPOLL_CTL_ADD, transfer->in, &event), "epoll_ctl");
}

// Moves bytes at least once, and on until the time is up or the stream ends.
static void run_for(const struct method *method, struct transfer *transfer, nanoseconds duration)
{
    nanoseconds deadline = clock_now() + duration;
    size_t moved;
    do {
        size_t length = transfer->mapping
                            ? MIN(transfer->size, transfer->file_size - file_offset(transfer))
                            : await_message(transfer);
        moved = method->move(transfer, length);
        transfer->stats.bytes += moved;
    } while (moved && clock_now() < deadline);
}

struct reading {
    struct stats stats;
    nanoseconds time, cpu, all_cpu;
};

static struct reading take_reading(const struct transfer *transfer)
{
    return (struct reading){transfer->stats, clock_now(), clock_read(CLOCK_THREAD_CPUTIME_ID),
                            clock_read(CLOCK_PROCESS_CPUTIME_ID)};
}

int main(int count, char **words)
{
    if (count != 9 || (strcmp(words[1], "file") != 0 && strcmp(words[1], "socket") != 0))
        errx(2, USAGE);
    bool from_file = strcmp(words[1], "file") == 0;
    const struct method *method = find_method(from_file ? file_methods : socket_methods, words[2]);
    static _Alignas(4096) char buffer[MAX_SIZE];
    struct transfer transfer = {.size = number(words[3], from_file, MAX_SIZE), .buffer = buffer};
    struct ends ends = {.source = -1,
                        .period = number(words[5], 1, 16 * MIB),
                        .cpu = number(words[8], 0, CPU_SETSIZE - 1)};
    nanoseconds duration = (nanoseconds)number(words[6], 1, 600000000) * MICROSECOND;
    pin_to(number(words[7], 0, CPU_SETSIZE - 1));
    signal(SIGPIPE, SIG_IGN);

    int file = (int)or_exit(open(words[4], O_RDONLY | O_CLOEXEC), words[4]);
    if (from_file)
        map_file(&transfer, file, ends.period);
    else
        connect_source(&transfer, &ends);
    connect_pair(&transfer.out, &ends.sink);
    if (method->prepare)
        method->prepare(&transfer);
    ends_start(&ends, file);

    // Socket buffers and congestion windows grow during the warm-up.
    run_for(method, &transfer, duration / 4);
    struct reading before = take_reading(&transfer);
    run_for(method, &transfer, duration);
    struct reading after = take_reading(&transfer);

    ends.stopping = true;
    if (!from_file)
        run_for(method, &transfer, DURATION_OFF);
    or_exit(shutdown(transfer.out, SHUT_WR), "shutdown");
    if (method->finish)
        method->finish(&transfer);
    ends_finish(&ends, transfer.stats.bytes);

    printf("{\"bytes\":%" PRIu64 ",\"calls\":%" PRIu64 ",\"wake_ups\":%" PRIu64 ",\"ns\":%" PRId64
           ",\"cpu_ns\":%" PRId64 ",\"all_cpu_ns\":%" PRId64 ",\"reported\":%" PRIu64
           ",\"copied\":%" PRIu64 "}\n",
           after.stats.bytes - before.stats.bytes, after.stats.calls - before.stats.calls,
           after.stats.wake_ups - before.stats.wake_ups, after.time - before.time,
           after.cpu - before.cpu, after.all_cpu - before.all_cpu, transfer.reported,
           transfer.copied);
    return 0;
}
