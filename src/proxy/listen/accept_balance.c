#include "spliced/proxy/listen/accept_balance.h"

#include "spliced/proxy/listen/listen_socket.h"
#include "spliced/proxy/proxy.h"

// A worker may be ahead by so many connections, and by one in so many. With less, the workers
// would spend their time taking turns.
#define LEAD 4
#define LEAD_SHARE 16

static bool is_answering(const struct accept_state *state)
{
    nanoseconds woken_at = state->woken_at;
    return woken_at == 0 || clock_now() - woken_at < ACCEPT_TIMEOUT;
}

static void wake(struct worker *worker)
{
    nanoseconds answered = 0;
    atomic_compare_exchange_strong(&worker->accepting.woken_at, &answered, clock_now());
    ev_async_send(worker->loop, &worker->accepting.wake);
}

bool accept_balance_wake_lighter(const struct acceptor *acceptor)
{
    unsigned own = acceptor->worker->accepting.connections;
    unsigned fewest = own;
    struct worker *lightest = NULL;
    for (unsigned i = 0; own >= LEAD && i < acceptor->worker->proxy->worker_count; i++) {
        const struct acceptor *other = &acceptor->listen_socket->acceptors[i];
        unsigned count = other->worker->accepting.connections;
        if (count < fewest && other->settings && is_answering(&other->worker->accepting)) {
            fewest = count;
            lightest = other->worker;
        }
    }
    if (!lightest || own - fewest < LEAD + fewest / LEAD_SHARE)
        return false;
    wake(lightest);
    return true;
}

void accept_balance_set_waiting(struct worker *worker, bool is_waiting)
{
    nanoseconds none = 0;
    _Atomic nanoseconds *since = &worker->accepting.waiting_since;
    if (is_waiting && atomic_compare_exchange_strong(since, &none, clock_now()))
        worker->proxy->waiting_workers++;
    else if (!is_waiting && atomic_exchange(since, 0))
        worker->proxy->waiting_workers--;
}

void accept_balance_wake_waiter(struct proxy *proxy)
{
    struct worker *first = NULL;
    nanoseconds earliest = INT64_MAX;
    for (unsigned i = 0; proxy->waiting_workers && i < proxy->worker_count; i++) {
        nanoseconds since = proxy->workers[i]->accepting.waiting_since;
        if (since && since < earliest) {
            earliest = since;
            first = proxy->workers[i];
        }
    }
    if (!first)
        return;
    accept_balance_set_waiting(first, false);
    wake(first);
}
