#include <err.h>

#include "datagram.h"

// A sender that is behind its schedule reads after this many sends, or the server would overflow.
#define MAX_SENDS_IN_A_ROW 32

static void send_on_schedule(void *context)
{
    struct udp_load *load = context;
    while (round_has_sends(&load->round) || datagrams_are_due(load)) {
        size_t client;
        for (int sends = 0;
             sends < MAX_SENDS_IN_A_ROW && round_take_due_send(&load->round, &client); sends++)
            datagrams_send(load, client, load->plan->burst);
        datagrams_serve(load);
    }
}

// A datagram leaves the window when it or a later one arrives.
static bool has_room(const struct udp_load *load, size_t client)
{
    const struct flow *flow = &load->clients[client].flows[SIDE_CLIENT];
    return flow->sent - flow->expected + load->plan->burst <= load->plan->window ||
           clock_now() - load->last_progress > load->plan->loss_timeout;
}

static void send_within_window(void *context)
{
    struct udp_load *load = context;
    do {
        for (size_t at = 0; at < load->plan->connections; at++) {
            if (has_room(load, at))
                datagrams_send(load, at, load->plan->burst);
        }
        datagrams_serve(load);
    } while (clock_now() < load->round.end);
    while (datagrams_are_due(load))
        datagrams_serve(load);
}

void one_way_run(const struct plan *plan)
{
    if (plan->interval == 0 && plan->window < plan->burst)
        errx(2, "one-way needs an --interval, or a --window of at least one --burst");
    struct udp_load load = {0};
    udp_load_open(&load, plan);
    round_measure(&load.round, plan, plan->request,
                  plan->interval > 0 ? send_on_schedule : send_within_window, &load);
    udp_load_close(&load);
}
