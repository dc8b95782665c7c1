#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <sys/socket.h>
#include <sys/time.h>

#include "round.h"
#include "stream.h"

#define MAX_PIECES 1024 // in flight on one connection

struct feed {
    struct stream ends[2]; // by side
    uint64_t sent, arrived;
    nanoseconds sent_at[MAX_PIECES];
};

struct feeds {
    const struct plan *plan;
    struct feed *all;
    int poller;
    uint64_t in_flight;
    struct round round;
};

static void open_feed(const struct feeds *feeds, struct feed *feed, uint8_t seed)
{
    const struct plan *plan = feeds->plan;
    struct stream *server = &feed->ends[SIDE_SERVER];
    stream_connect(&feed->ends[SIDE_CLIENT], &plan->address, feeds->poller, seed);
    if (!stream_send(&feed->ends[SIDE_CLIENT]))
        err(1, "cannot send on a new connection");
    // A probe of the proxy's port may be first in the queue. It ends without a seed.
    for (uint8_t byte;;) {
        int fd = accept4(plan->listener, NULL, NULL, SOCK_CLOEXEC);
        if (fd < 0)
            err(1, "no connection came through the proxy");
        if (recv(fd, &byte, 1, MSG_PEEK) == 1) {
            stream_open(server, fd, feeds->poller, SIDE_SERVER, 0);
            stream_receive(server);
            return;
        }
        close(fd);
    }
}

static void send_piece(struct feeds *feeds, struct feed *feed)
{
    if (feed->sent - feed->arrived == MAX_PIECES)
        errx(1, "stream stalled with %d pieces due", MAX_PIECES);
    feed->sent_at[feed->sent++ % MAX_PIECES] = clock_now();
    feed->ends[SIDE_SERVER].due += feeds->plan->response;
    feeds->in_flight++;
    if (!stream_send(&feed->ends[SIDE_SERVER]))
        err(1, "stream cut");
}

static void advance(struct feeds *feeds, struct stream *stream)
{
    struct feed *feed = CONTAINER_OF(stream - stream->side, struct feed, ends);
    uint64_t max_received = stream->side == SIDE_CLIENT ? feed->ends[SIDE_SERVER].sent : 0;
    if (!stream_receive(stream) || !stream_send(stream))
        errx(1, "stream cut after %" PRIu64 " bytes", feed->ends[SIDE_CLIENT].received);
    if (stream->received > max_received)
        errx(1, "stream corrupted: more bytes arrived than were sent");
    nanoseconds now = clock_now();
    while (feed->arrived < feed->ends[SIDE_CLIENT].received / feeds->plan->response) {
        histogram_add(&feeds->round.latencies, now - feed->sent_at[feed->arrived++ % MAX_PIECES]);
        feeds->in_flight--;
    }
}

static void feed_all(void *context)
{
    struct feeds *feeds = context;
    while (feeds->in_flight > 0 || round_has_sends(&feeds->round)) {
        struct epoll_event events[MAX_EVENTS];
        int count = round_wait(&feeds->round, feeds->poller, events);
        for (int at = 0; at < count; at++)
            advance(feeds, events[at].data.ptr);
        for (size_t at; round_take_due_send(&feeds->round, &at);)
            send_piece(feeds, &feeds->all[at]);
    }
}

void paced_run(const struct plan *plan)
{
    // Accepted sockets inherit the timeout.
    struct timeval timeout = {.tv_sec = plan->timeout / SECOND + 1};
    if (setsockopt(plan->listener, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) < 0)
        err(1, "cannot use descriptor %d as the listener", plan->listener);
    AUTO_FREE struct feed *all = calloc(plan->connections, sizeof(*all));
    if (!all)
        err(1, "cannot hold %zu connections", plan->connections);
    struct feeds feeds = {.plan = plan, .all = all, .poller = poller_open()};
    for (size_t at = 0; at < plan->connections; at++)
        open_feed(&feeds, &all[at], (uint8_t)at);
    round_measure(&feeds.round, plan, plan->response, feed_all, &feeds);
}
