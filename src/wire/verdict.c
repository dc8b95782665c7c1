// Shares a connection's life out among those who can delay it. The largest share is the verdict.
// A client's silence is nobody's share, since nothing is due then.
#include <inttypes.h>

#include "spliced/wire/diagnosis.h"

// A share matters if it is at least this long, and at least this part of the connection's life.
#define MIN_SHARE (50 * MILLISECOND)
#define MIN_PART 0.1
// A leg counts as lossy from this part of its packets on.
#define LOSSY_PART 0.01
// What one lost packet can cost: TCP's shortest retransmission timeout.
#define LOSS_COST (200 * MILLISECOND)

struct shares {
    nanoseconds of[WAITS_FOR_COUNT];
    nanoseconds answering; // the part of the server's share that is not slow reading
};

const char *waits_for_word(enum waits_for party)
{
    return (const char *const[]){"nobody",         "server",         "client",
                                 "server-network", "client-network", "proxy"}[party];
}

static enum waits_for network_of(enum side side)
{
    return side == SIDE_CLIENT ? WAITS_FOR_CLIENT_NETWORK : WAITS_FOR_SERVER_NETWORK;
}

// `count` times `each`, but at most `limit`.
static nanoseconds times(double count, nanoseconds each, nanoseconds limit)
{
    return (nanoseconds)MAX(MIN(count * (double)each, (double)limit), 0);
}

static double loss_rate(uint32_t affected, uint32_t packets)
{
    double rate = packets ? MIN((double)affected / packets, 1) : 0;
    return rate >= LOSSY_PART ? rate : 0;
}

nanoseconds diagnosis_held_by_reader(const struct diagnosis *diagnosis, enum side reader)
{
    const struct leg_facts *leg = &diagnosis->legs[reader];
    return leg->is_known ? leg->window_full : diagnosis->blocked[reader];
}

// How long the network kept what we sent. Without loss or a full socket, the wait for an
// acknowledgement proves nothing, because peers delay those on purpose.
static nanoseconds delay_in_sending(const struct diagnosis *diagnosis, enum side side)
{
    const struct leg_facts *leg = &diagnosis->legs[side];
    nanoseconds in_flight = MAX(leg->sending - leg->window_full, 0);
    if (loss_rate(leg->retransmitted, leg->sent) > 0) {
        // The timeout doubles each time that the same packet is lost.
        return times(leg->retransmitted, 4 * LOSS_COST, in_flight);
    }
    return MAX(MIN(in_flight, diagnosis->blocked[side] - leg->window_full), 0);
}

// A response time includes a round trip, and any repair of the request or of the answer's start.
static void share_responses(const struct diagnosis *diagnosis, struct shares *shares)
{
    const struct response_facts *response = &diagnosis->response;
    const struct leg_facts *leg = &diagnosis->legs[SIDE_SERVER];
    nanoseconds left = response->total + response->awaited;
    double count = (double)response->count;
    nanoseconds travel = times(count, leg->min_rtt_microseconds * MICROSECOND, left);
    travel += times(count * loss_rate(leg->out_of_order, leg->received), LOSS_COST, left - travel);
    // A request that the server has not read yet is already counted as held by it.
    left -= travel + shares->of[WAITS_FOR_SERVER_NETWORK];
    shares->answering = MAX(left, 0);
    shares->of[WAITS_FOR_SERVER] = MAX(shares->of[WAITS_FOR_SERVER], shares->answering);
    shares->of[WAITS_FOR_SERVER_NETWORK] += travel;
}

// Only the sender knows how long its repairs took. So a leg that delivers out of order gets the
// busy time that nothing else explains.
static void share_the_rest(const struct diagnosis *diagnosis, struct shares *shares)
{
    nanoseconds rest = diagnosis->age - diagnosis->idle;
    for (enum waits_for party = 0; party < WAITS_FOR_COUNT; party++)
        rest -= shares->of[party];
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        const struct leg_facts *leg = &diagnosis->legs[side];
        if (loss_rate(leg->out_of_order, leg->received) > 0)
            shares->of[network_of(side)] += times(leg->out_of_order, LOSS_COST, rest);
    }
}

static struct shares share_out(const struct diagnosis *diagnosis)
{
    struct shares shares = {0};
    shares.of[WAITS_FOR_PROXY] = diagnosis->held_by_proxy;
    shares.of[WAITS_FOR_CLIENT] = diagnosis_held_by_reader(diagnosis, SIDE_CLIENT);
    shares.of[WAITS_FOR_SERVER] = diagnosis_held_by_reader(diagnosis, SIDE_SERVER);
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++)
        shares.of[network_of(side)] = delay_in_sending(diagnosis, side);
    share_responses(diagnosis, &shares);
    shares.of[WAITS_FOR_SERVER_NETWORK] += diagnosis->connecting;
    share_the_rest(diagnosis, &shares);
    // If an answer travels to the client before the next request comes, that is a round trip too.
    shares.of[WAITS_FOR_CLIENT_NETWORK] +=
        times((double)diagnosis->response.count,
              diagnosis->legs[SIDE_CLIENT].min_rtt_microseconds * MICROSECOND,
              diagnosis->age - diagnosis->response.total);
    return shares;
}

static enum waits_for judge(const struct shares *shares, nanoseconds age)
{
    enum waits_for largest = WAITS_FOR_NOBODY;
    for (enum waits_for party = 0; party < WAITS_FOR_COUNT; party++)
        if (shares->of[party] > shares->of[largest])
            largest = party;
    nanoseconds share = shares->of[largest];
    return share >= MIN_SHARE && (double)share >= MIN_PART * (double)age ? largest
                                                                         : WAITS_FOR_NOBODY;
}

enum waits_for diagnosis_verdict(const struct diagnosis *diagnosis)
{
    struct shares shares = share_out(diagnosis);
    return judge(&shares, diagnosis->age);
}

static void add_time(struct text *out, const char *before, nanoseconds time, const char *after)
{
    double value = to_seconds(time) * (time < SECOND ? 1000 : 1);
    int decimals = value < 1 ? 2 : value < 10;
    text_printf(out, "%s%.*f %s%s", before, decimals, value, time < SECOND ? "ms" : "s", after);
}

static void explain_responses(const struct response_facts *response, struct text *out)
{
    if (response->count == 1) {
        add_time(out, " The server's one answer took ", response->total, ".");
    } else if (response->count) {
        text_printf(out, " The server's %" PRIu64 " answers", response->count);
        add_time(out, " took ", response->total / (nanoseconds)response->count, " on average");
        add_time(out, ", and ", response->max, " at most.");
    }
    if (response->awaited >= MIN_SHARE)
        add_time(out, " The client's last bytes have had no answer for ", response->awaited, ".");
}

static void explain_leg(const struct leg_facts *leg, struct text *out)
{
    if (!leg->is_known)
        return;
    add_time(out, " A round trip takes ", leg->rtt_microseconds * MICROSECOND, ".");
    if (leg->retransmitted)
        text_printf(out, " %" PRIu32 " of %" PRIu32 " packets sent were retransmissions.",
                    leg->retransmitted, leg->sent);
    if (leg->out_of_order)
        text_printf(out, " %" PRIu32 " of %" PRIu32 " packets received came out of order.",
                    leg->out_of_order, leg->received);
}

static void explain_network(const struct diagnosis *diagnosis, enum side side, struct text *out)
{
    explain_leg(&diagnosis->legs[side], out);
    nanoseconds full = diagnosis->blocked[side] - diagnosis_held_by_reader(diagnosis, side);
    if (full >= MIN_SHARE)
        add_time(out, " It could take no more bytes for ", full, ".");
    if (side == SIDE_SERVER && diagnosis->connecting >= MIN_SHARE)
        add_time(out, " Connecting took ", diagnosis->connecting, ".");
}

void diagnosis_explain(const struct diagnosis *diagnosis, struct text *out)
{
    static const char *const findings[] = {
        [WAITS_FOR_SERVER] = "The server is slow to answer",
        [WAITS_FOR_CLIENT] = "The client is slow to read",
        [WAITS_FOR_SERVER_NETWORK] = "The network between spliced and the server is slow",
        [WAITS_FOR_CLIENT_NETWORK] = "The network between the client and spliced is slow",
        [WAITS_FOR_PROXY] = "spliced holds it up, by a bandwidth limit, a queue or a pause",
    };
    struct shares shares = share_out(diagnosis);
    enum waits_for party = judge(&shares, diagnosis->age);
    if (party == WAITS_FOR_NOBODY) {
        add_time(out, "Nobody held it up for much of its ", diagnosis->age, ".");
        explain_responses(&diagnosis->response, out);
        return;
    }
    bool is_reading = party == WAITS_FOR_SERVER && shares.of[party] > shares.answering;
    text_add(out, is_reading ? "The server is slow to read" : findings[party]);
    add_time(out, ": that took about ", MIN(shares.of[party], diagnosis->age), "");
    add_time(out, " of the connection's ", diagnosis->age, ".");
    if (party == WAITS_FOR_SERVER && !is_reading) {
        explain_responses(&diagnosis->response, out);
        explain_leg(&diagnosis->legs[SIDE_SERVER], out);
    } else if (party == WAITS_FOR_SERVER || party == WAITS_FOR_CLIENT) {
        text_add(out, " For that long, spliced had bytes for it and it had no room for them.");
    } else if (party != WAITS_FOR_PROXY) {
        explain_network(diagnosis, party == WAITS_FOR_CLIENT_NETWORK ? SIDE_CLIENT : SIDE_SERVER,
                        out);
    }
}
