#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "load.h"
#include "stream.h"

#define FIRST_PORT 1024
#define PORT_COUNT (UINT16_MAX + 1 - FIRST_PORT)

enum phase {
    PHASE_ASKING,
    PHASE_CLOSING,
};

struct connection {
    struct stream stream;
    enum phase phase;
    nanoseconds began;
};

struct client {
    const struct plan *plan;
    int poller;
    uint64_t started;
    uint64_t answered, failed; // since the last report
};

// No address and port are used twice, so the kernel never has to search for a free one.
static struct sockaddr_in next_source(struct client *client)
{
    uint64_t number = client->started++;
    return (struct sockaddr_in){
        .sin_family = AF_INET,
        .sin_addr.s_addr =
            htonl(ntohl(client->plan->first_source.s_addr) + (uint32_t)(number / PORT_COUNT)),
        .sin_port = htons((uint16_t)(FIRST_PORT + number % PORT_COUNT)),
    };
}

static void start(struct client *client, struct connection *connection)
{
    const struct sockaddr_in *target = &client->plan->address;
    struct sockaddr_in source = next_source(client);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (const struct sockaddr *)&source, sizeof(source)) < 0)
        err(1, "cannot bind %s:%u", inet_ntoa(source.sin_addr), ntohs(source.sin_port));
    if (connect(fd, (const struct sockaddr *)target, sizeof(*target)) < 0 && errno != EINPROGRESS)
        err(1, "cannot connect to %s:%u", inet_ntoa(target->sin_addr), ntohs(target->sin_port));
    stream_open(&connection->stream, fd, client->poller, SIDE_CLIENT,
                (uint8_t)(client->started % SEED_SECOND));
    stream_want_write(&connection->stream, true);
    connection->stream.due = client->plan->request;
    connection->phase = PHASE_ASKING;
    connection->began = clock_now();
}

static void restart(struct client *client, struct connection *connection)
{
    client->failed += connection->phase != PHASE_CLOSING;
    stream_close(&connection->stream);
    start(client, connection);
}

// Returns false once the connection has ended.
static bool advance(struct client *client, struct connection *connection, uint32_t events)
{
    struct stream *stream = &connection->stream;
    if ((events != EPOLLOUT && !stream_receive(stream)) || !stream_send(stream))
        return false;
    if (stream->received > client->plan->response)
        errx(1, "stream corrupted: more bytes arrived than were asked for");
    if (connection->phase == PHASE_ASKING && stream->received == client->plan->response) {
        client->answered++;
        connection->phase = PHASE_CLOSING;
        // Not close: past tcp_max_tw_buckets, a closed socket answers the proxy's FIN with a reset.
        return shutdown(stream->fd, SHUT_WR) == 0;
    }
    return true;
}

static void run_until(struct client *client, nanoseconds end)
{
    for (nanoseconds left; (left = end - clock_now()) > 0;) {
        struct epoll_event events[MAX_EVENTS];
        int count = epoll_wait(client->poller, events, MAX_EVENTS, (int)(left / MILLISECOND));
        for (int at = 0; at < count; at++) {
            struct connection *connection =
                CONTAINER_OF(events[at].data.ptr, struct connection, stream);
            if (!advance(client, connection, events[at].events))
                restart(client, connection);
        }
    }
}

void short_run(const struct plan *plan)
{
    AUTO_FREE struct connection *connections = calloc(plan->connections, sizeof(*connections));
    if (!connections)
        err(1, "cannot hold %zu connections", plan->connections);
    struct client client = {.plan = plan, .poller = poller_open()};
    nanoseconds began = clock_now();
    for (size_t at = 0; at < plan->connections; at++)
        start(&client, &connections[at]);
    for (nanoseconds time = plan->interval; time <= plan->duration; time += plan->interval) {
        run_until(&client, began + time);
        for (size_t at = 0; at < plan->connections; at++)
            if (clock_now() - connections[at].began > plan->timeout)
                restart(&client, &connections[at]);
        printf("{\"answered\": %" PRIu64 ", \"failed\": %" PRIu64 "}\n", client.answered,
               client.failed);
        fflush(stdout);
        client.answered = client.failed = 0;
    }
    for (size_t at = 0; at < plan->connections; at++)
        stream_close(&connections[at].stream);
}
