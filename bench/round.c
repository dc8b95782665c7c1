#include "round.h"

#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <time.h>

#include "stream.h"

static void begin(struct round *round, const struct plan *plan, nanoseconds duration)
{
    *round = (struct round){.plan = plan};
    if (plan->interval > 0)
        round->send_count = (uint64_t)MAX(duration / plan->interval, 1) * plan->connections;
    round->start = clock_now();
    round->end = round->start + duration;
}

static void wait_for_caller(void)
{
    fflush(stdout);
    int letter = 0;
    while (letter != '\n' && letter != EOF)
        letter = getchar();
}

void round_measure(struct round *round, const struct plan *plan, uint64_t size,
                   void (*traffic)(void *context), void *context)
{
    // The default timer slack of 50 us would bunch the scheduled sends together.
    prctl(PR_SET_TIMERSLACK, 1UL);
    begin(round, plan, plan->warm_up);
    traffic(context);
    puts("ready");
    wait_for_caller();

    begin(round, plan, plan->duration);
    traffic(context);
    nanoseconds elapsed = clock_now() - round->start;
    const struct histogram *latencies = &round->latencies;
    printf("{\"exchanges\": %" PRIu64 ", \"bytes\": %" PRIu64 ", \"elapsed_ns\": %" PRId64
           ", \"p50_ns\": %" PRId64 ", \"p99_ns\": %" PRId64 ", \"max_ns\": %" PRId64
           ", \"datagrams_sent\": %" PRIu64 "}\n",
           latencies->count, latencies->count * size, elapsed, histogram_percentile(latencies, 50),
           histogram_percentile(latencies, 99), latencies->longest, round->datagrams_sent);
    wait_for_caller();
}

nanoseconds round_time_of(const struct round *round, uint64_t send_index)
{
    return round->start +
           (nanoseconds)send_index * round->plan->interval / (nanoseconds)round->plan->connections;
}

bool round_has_sends(const struct round *round)
{
    return round->next_send < round->send_count;
}

bool round_take_due_send(struct round *round, size_t *connection)
{
    if (!round_has_sends(round) || clock_now() < round_time_of(round, round->next_send))
        return false;
    *connection = round->next_send++ % round->plan->connections;
    return true;
}

int round_wait(const struct round *round, int poller, struct epoll_event *events)
{
    if (round_has_sends(round)) {
        nanoseconds left = round_time_of(round, round->next_send) - clock_now();
        left = MAX(left, 0);
        struct timespec timeout = {.tv_sec = left / SECOND, .tv_nsec = left % SECOND};
        return epoll_pwait2(poller, events, MAX_EVENTS, &timeout, NULL);
    }
    nanoseconds timeout = round->plan->timeout;
    int count = epoll_wait(poller, events, MAX_EVENTS, (int)(timeout / MILLISECOND));
    if (count == 0)
        errx(1, "stream stalled for %g s with bytes due", to_seconds(timeout));
    return count;
}
