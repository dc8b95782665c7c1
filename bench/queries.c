#include <err.h>

#include "datagram.h"
#include "stream.h"

struct queries {
    struct udp_load load;
    int poller;
    nanoseconds *asked_at; // by client
};

static void ask(struct queries *queries, size_t client)
{
    struct udp_load *load = &queries->load;
    if (load->plan->reconnects)
        udp_client_change_port(load, &load->clients[client]);
    datagrams_send(load, client, 1);
    queries->asked_at[client] = clock_now();
}

static bool is_answered(const struct udp_client *client)
{
    return client->flows[SIDE_SERVER].expected == client->flows[SIDE_CLIENT].sent;
}

static void exchange(void *context)
{
    struct queries *queries = context;
    struct udp_load *load = &queries->load;
    for (size_t at = 0; at < load->plan->connections; at++)
        ask(queries, at);
    for (bool is_asking = true; is_asking || datagrams_are_due(load);) {
        datagrams_serve(load);
        struct epoll_event events[MAX_EVENTS];
        int count = epoll_wait(queries->poller, events, MAX_EVENTS, 0);
        for (int at = 0; at < count; at++)
            datagrams_read_answer(load, events[at].data.u32);
        nanoseconds now = clock_now();
        is_asking = now < load->round.end;
        for (size_t at = 0; is_asking && at < load->plan->connections; at++) {
            if (is_answered(&load->clients[at]) ||
                now - queries->asked_at[at] > load->plan->loss_timeout)
                ask(queries, at);
        }
    }
}

void queries_run(const struct plan *plan)
{
    AUTO_FREE nanoseconds *asked_at = calloc(plan->connections, sizeof(*asked_at));
    if (!asked_at)
        err(1, "cannot hold %zu clients", plan->connections);
    struct queries queries = {.poller = poller_open(), .asked_at = asked_at};
    udp_load_open(&queries.load, plan);
    for (uint32_t at = 0; at < plan->connections; at++) {
        struct epoll_event event = {.events = EPOLLIN, .data.u32 = at};
        if (epoll_ctl(queries.poller, EPOLL_CTL_ADD, queries.load.clients[at].fd, &event) < 0)
            err(1, "cannot watch a client");
    }
    round_measure(&queries.load.round, plan, (plan->request + plan->response) / 2, exchange,
                  &queries);
    udp_load_close(&queries.load);
}
