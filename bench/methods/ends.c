#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <sys/socket.h>

#include "transfer.h"

#define STREAM_CHUNK (256 * KIB)

static pthread_t threads[2];
static size_t thread_count;

static int open_socket(void)
{
    return (int)or_exit(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
}

void connect_pair(int *sender, int *receiver)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    AUTO_CLOSE int listener = open_socket();
    or_exit(bind(listener, (struct sockaddr *)&address, length), "bind");
    or_exit(listen(listener, 1), "listen");
    or_exit(getsockname(listener, (struct sockaddr *)&address, &length), "getsockname");
    *sender = open_socket();
    or_exit(setsockopt(*sender, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)), "TCP_NODELAY");
    or_exit(connect(*sender, (struct sockaddr *)&address, length), "connect");
    *receiver = (int)or_exit(accept4(listener, NULL, NULL, SOCK_CLOEXEC), "accept");
}

static bool receive(struct ends *ends)
{
    static char arrived[STREAM_CHUNK];
    size_t length = or_exit(recv(ends->sink, arrived, sizeof arrived, 0), "receiving");
    if (memcmp(arrived, ends->pattern + ends->received % ends->period, length) != 0)
        errx(1, "wrong bytes arrived in the %zu after byte %" PRIu64, length, ends->received);
    ends->received += length;
    return length > 0;
}

static void *run_sink(void *argument)
{
    struct ends *ends = argument;
    pin_to(ends->cpu);
    while (receive(ends))
        continue;
    return NULL;
}

// When it sends messages, this thread also receives, and waits for each before it sends the next.
static void *run_source(void *argument)
{
    struct ends *ends = argument;
    pin_to(ends->cpu);
    size_t length = ends->message ? ends->message : STREAM_CHUNK;
    while (!ends->stopping) {
        const char *data = ends->pattern + ends->sent % ends->period;
        ends->sent += or_exit(send(ends->source, data, length, 0), "feeding the relay");
        while (ends->message && ends->received < ends->sent)
            if (!receive(ends))
                errx(1, "the stream ended inside a message");
    }
    or_exit(shutdown(ends->source, SHUT_WR), "shutdown");
    return ends->message ? run_sink(ends) : NULL;
}

static void start_thread(void *(*run)(void *), struct ends *ends)
{
    if ((errno = pthread_create(&threads[thread_count++], NULL, run, ends)))
        err(1, "starting a thread");
}

void ends_start(struct ends *ends, int file)
{
    // The pattern repeats past its period, so that no send or comparison has to wrap around.
    if (!(ends->pattern = malloc(ends->period + MAX_SIZE)))
        err(1, "allocating the pattern");
    if (or_exit(pread(file, ends->pattern, ends->period, 0), "reading the pattern") != ends->period)
        errx(1, "the file is shorter than its period");
    for (size_t at = 0; at < MAX_SIZE; at++)
        ends->pattern[ends->period + at] = ends->pattern[at];

    if (ends->source >= 0)
        start_thread(run_source, ends);
    if (ends->source < 0 || !ends->message)
        start_thread(run_sink, ends);
}

void ends_finish(struct ends *ends, uint64_t moved)
{
    while (thread_count)
        pthread_join(threads[--thread_count], NULL);
    free(ends->pattern);
    uint64_t sent = ends->source >= 0 ? ends->sent : moved;
    if (ends->received != sent || moved != sent)
        errx(1, "of %" PRIu64 " bytes, %" PRIu64 " were counted and %" PRIu64 " arrived", sent,
             moved, ends->received);
}
