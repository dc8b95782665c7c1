#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/epoll.h>

#include "round.h"
#include "stream.h"

struct connection {
    struct stream stream;
    uint64_t asked, answered;
    uint64_t sends_done, sends_due; // only with an interval
    nanoseconds asked_at[MAX_DEPTH];
};

struct client {
    const struct plan *plan;
    struct connection *connections;
    int poller;
    uint64_t in_flight;
    struct round round;
};

static _Noreturn void report_cut(const struct client *client, const struct connection *connection)
{
    errx(1, "stream cut after %" PRIu64 " of %" PRIu64 " bytes: %s", connection->stream.received,
         connection->asked * client->plan->response, errno ? strerror(errno) : "closed");
}

static void connect_one(const struct client *client, struct connection *connection)
{
    uint8_t seed = (uint8_t)((connection - client->connections) % SEED_SECOND);
    stream_connect(&connection->stream, &client->plan->address, client->poller,
                   client->plan->is_second ? seed | SEED_SECOND : seed);
}

static void send_requests(struct client *client, struct connection *connection, nanoseconds now,
                          bool more)
{
    if (more && client->plan->reconnects && connection->answered > 0) {
        stream_close(&connection->stream);
        connection->asked = connection->answered = 0;
        connect_one(client, connection);
    }
    while (more && connection->asked - connection->answered < client->plan->depth) {
        if (client->plan->interval > 0 && connection->sends_done == connection->sends_due)
            break;
        connection->sends_done++;
        connection->asked_at[connection->asked++ % MAX_DEPTH] = now;
        connection->stream.due += client->plan->request;
        client->in_flight++;
    }
    if (!stream_send(&connection->stream))
        report_cut(client, connection);
}

static void advance(struct client *client, const struct epoll_event *event)
{
    const struct plan *plan = client->plan;
    struct stream *stream = event->data.ptr;
    struct connection *connection = CONTAINER_OF(stream, struct connection, stream);
    bool has_ended = event->events != EPOLLOUT && !stream_receive(stream);
    if (has_ended && (!plan->server_closes || errno || stream->received < plan->response))
        report_cut(client, connection);
    if (stream->received > stream->sent / plan->request * plan->response)
        errx(1, "stream corrupted: more bytes arrived than were asked for");

    nanoseconds now = clock_now();
    if (has_ended && now >= client->round.end)
        epoll_ctl(client->poller, EPOLL_CTL_DEL, stream->fd, NULL);
    bool awaits_close = plan->server_closes && !has_ended;
    while (!awaits_close && connection->answered < stream->received / plan->response) {
        nanoseconds asked_at = connection->asked_at[connection->answered++ % MAX_DEPTH];
        histogram_add(&client->round.latencies, now - asked_at);
        client->in_flight--;
    }
    if (plan->interval == 0) {
        send_requests(client, connection, now, now < client->round.end);
        return;
    }
    // Time a late request from when it was due, or a stall would be hidden (coordinated omission).
    uint64_t send_index =
        connection->sends_done * plan->connections + (uint64_t)(connection - client->connections);
    send_requests(client, connection, round_time_of(&client->round, send_index),
                  connection->sends_done < connection->sends_due);
}

// Sends at least one request on each connection, and waits for the last responses.
static void exchange(void *context)
{
    struct client *client = context;
    const struct plan *plan = client->plan;
    for (size_t at = 0; at < plan->connections; at++) {
        client->connections[at].sends_done = client->connections[at].sends_due = 0;
        if (plan->interval == 0)
            send_requests(client, &client->connections[at], clock_now(), true);
    }
    while (client->in_flight > 0 || round_has_sends(&client->round)) {
        struct epoll_event events[MAX_EVENTS];
        int count = round_wait(&client->round, client->poller, events);
        for (int at = 0; at < count; at++)
            advance(client, &events[at]);
        for (size_t at; round_take_due_send(&client->round, &at);) {
            client->connections[at].sends_due++;
            send_requests(client, &client->connections[at], clock_now(), true);
        }
    }
}

void client_run(const struct plan *plan)
{
    AUTO_FREE struct connection *connections = calloc(plan->connections, sizeof(*connections));
    if (!connections)
        err(1, "cannot hold %zu connections", plan->connections);
    struct client client = {.plan = plan, .connections = connections, .poller = poller_open()};
    for (size_t at = 0; at < plan->connections; at++)
        connect_one(&client, &connections[at]);
    round_measure(&client.round, plan, plan->request + plan->response, exchange, &client);
    for (size_t at = 0; at < plan->connections; at++)
        stream_close(&connections[at].stream);
}
