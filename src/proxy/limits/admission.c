#include "proxy/limits/admission.h"

#include <errno.h>

#include "spliced/conf/match/access.h"
#include "spliced/proxy/limits/pending_handshakes.h"

static int take_listener_slot(struct listener *listener, unsigned limit)
{
    unsigned count = listener->admitted;
    do {
        // A client that has evicted a handshake at the process's limit need not evict another.
        if (limit && count >= limit + listener->evicted)
            return -EBUSY;
    } while (!atomic_compare_exchange_weak(&listener->admitted, &count, count + 1));
    return 0;
}

enum close_reason admission_enter(struct connection *connection, const struct listen_conf *conf,
                                  nanoseconds waited)
{
    struct listener *listener = connection->settings->listener;
    if (!access_allows(conf, &connection->client))
        return CLOSE_DENIED;

    // Check the client's own limits first, so that a client which is over them evicts nobody.
    struct client_limits limits = {.connections = conf->limit ? conf->limit->per_client : 0,
                                   .rate = conf->connection_rate,
                                   .waited = waited};
    if ((limits.connections || limits.rate) && connection->client.family != AF_UNIX) {
        enum close_reason refusal =
            client_table_enter(&listener->clients, &connection->client, limits, clock_now());
        if (refusal != CLOSE_NONE)
            return refusal;
        connection->is_client_counted = true;
    }
    unsigned limit = conf->limit ? conf->limit->total : 0;
    // An eviction swaps one connection for another, even if a reload has lowered the limit.
    if (take_listener_slot(listener, limit) < 0 && evict_oldest_listener_handshake(listener) < 0)
        return CLOSE_LISTENER_LIMIT;
    connection->is_admitted = true;
    return CLOSE_NONE;
}
