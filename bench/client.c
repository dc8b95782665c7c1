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
    uint64_t turns_taken, turns_due; // on the schedule, if there is one
    nanoseconds asked_at[MAX_DEPTH];
};

struct client {
    const struct plan *plan;
    struct connection *connections;
    int poller;
    uint64_t under_way;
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

static void ask(struct client *client, struct connection *connection, nanoseconds now, bool more)
{
    if (more && client->plan->reconnects && connection->answered > 0) {
        stream_close(&connection->stream);
        connection->asked = connection->answered = 0;
        connect_one(client, connection);
    }
    while (more && connection->asked - connection->answered < client->plan->depth) {
        if (client->plan->interval > 0 && connection->turns_taken == connection->turns_due)
            break;
        connection->turns_taken++;
        connection->asked_at[connection->asked++ % MAX_DEPTH] = now;
        connection->stream.due += client->plan->request;
        client->under_way++;
    }
    if (!stream_send(&connection->stream))
        report_cut(client, connection);
}

static void advance(struct client *client, const struct epoll_event *event)
{
    const struct plan *plan = client->plan;
    struct stream *stream = event->data.ptr;
    struct connection *connection = CONTAINER_OF(stream, struct connection, stream);
    if (event->events != EPOLLOUT && !stream_receive(stream))
        report_cut(client, connection);
    if (stream->received > stream->sent / plan->request * plan->response)
        errx(1, "stream corrupted: more bytes arrived than were asked for");

    nanoseconds now = clock_now();
    while (connection->answered < stream->received / plan->response) {
        nanoseconds asked_at = connection->asked_at[connection->answered++ % MAX_DEPTH];
        histogram_add(&client->round.latencies, now - asked_at);
        client->under_way--;
    }
    if (plan->interval == 0) {
        ask(client, connection, now, now < client->round.end);
        return;
    }
    // A turn that a slow answer held up counts from when it was due, or a stall would hide itself.
    uint64_t turn =
        connection->turns_taken * plan->connections + (uint64_t)(connection - client->connections);
    ask(client, connection, round_time_of(&client->round, turn),
        connection->turns_taken < connection->turns_due);
}

// Asks at least once on each connection, and waits for the last answers.
static void exchange(void *context)
{
    struct client *client = context;
    const struct plan *plan = client->plan;
    for (size_t at = 0; at < plan->connections; at++) {
        client->connections[at].turns_taken = client->connections[at].turns_due = 0;
        if (plan->interval == 0)
            ask(client, &client->connections[at], clock_now(), true);
    }
    while (client->under_way > 0 || round_has_turns(&client->round)) {
        struct epoll_event events[EVENTS_AT_ONCE];
        int count = round_wait(&client->round, client->poller, events);
        for (int at = 0; at < count; at++)
            advance(client, &events[at]);
        for (size_t at; round_take_turn(&client->round, &at);) {
            client->connections[at].turns_due++;
            ask(client, &client->connections[at], clock_now(), true);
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
    round_run_both(&client.round, plan, plan->request + plan->response, exchange, &client);
    for (size_t at = 0; at < plan->connections; at++)
        stream_close(&connections[at].stream);
}
