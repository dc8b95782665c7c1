#include "proxy/udp/udp_worker.h"

#include <errno.h>

#include "proxy/udp/session.h"
#include "spliced/proxy/proxy.h"

static void free_udp(struct udp_worker *udp)
{
    datagram_context_free(udp->io);
    hash_table_free(&udp->sessions);
    hash_table_free(&udp->one_way_table);
    text_free(&udp->header);
    free(udp);
}

static void prepare(struct worker *worker, void *result)
{
    if (worker->udp)
        return;
    struct udp_worker *udp = calloc(1, sizeof(*udp));
    if (!udp) {
        *(int *)result = -ENOMEM;
        return;
    }
    udp->worker = worker;
    list_init(&udp->setups);
    list_init(&udp->unanswered_lists);
    for (size_t i = 0; i < ARRAY_LENGTH(udp->spare_sockets); i++)
        list_init(&udp->spare_sockets[i]);
    receivers_init_worker(udp);
    udp->io = datagram_context_new(worker->loop);
    if (udp->io && session_table_init(udp) == 0 && one_way_init(udp) == 0) {
        worker->udp = udp;
        return;
    }
    free_udp(udp);
    *(int *)result = -ENOMEM;
}

int udp_prepare_workers(struct proxy *proxy)
{
    int result = 0;
    // Only this function sets the pointers, so the main thread may read them.
    for (unsigned i = 0; i < proxy->worker_count; i++)
        if (!proxy->workers[i]->udp)
            worker_call(proxy->workers[i], prepare, &result);
    return result;
}

void udp_worker_drain(struct worker *worker, UNUSED void *unused)
{
    if (!worker->udp)
        return;
    worker->udp->is_draining = true;
    list_for_each (struct connection, connection, &worker->connections, node)
        if (connection->ops->is_udp)
            session_schedule(session_of(connection), 0);
}

void udp_worker_free(struct worker *worker)
{
    struct udp_worker *udp = worker->udp;
    if (!udp)
        return;
    one_way_close_all(udp);
    server_sockets_free_spares(udp);
    ev_timer_stop(worker->loop, &udp->retry_held);
    ev_timer_stop(worker->loop, &udp->tick);
    free_udp(udp);
    worker->udp = NULL;
}
