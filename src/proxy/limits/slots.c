#include "proxy/limits/slots.h"

#include <errno.h>

int slot_reserve(struct proxy *proxy)
{
    unsigned count = proxy->connections;
    do {
        if (count >= proxy->max_connections)
            return -EBUSY;
    } while (!atomic_compare_exchange_weak(&proxy->connections, &count, count + 1));
    return 0;
}

void slot_cancel(struct proxy *proxy)
{
    if (--proxy->connections == 0 && proxy->is_draining)
        mailbox_post(&proxy->mailbox, &proxy->drained);
}

void slot_release(struct proxy *proxy)
{
    slot_cancel(proxy);
    slot_wake_waiter(proxy);
}

void slot_set_waiting(struct worker *worker, bool is_waiting)
{
    nanoseconds none = 0;
    _Atomic nanoseconds *since = &worker->accepting.waiting_since;
    if (is_waiting && atomic_compare_exchange_strong(since, &none, clock_now()))
        worker->proxy->waiting_workers++;
    else if (!is_waiting && atomic_exchange(since, 0))
        worker->proxy->waiting_workers--;
}

void slot_wake_waiter(struct proxy *proxy)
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
    slot_set_waiting(first, false);
    worker_wake_acceptors(first);
}
