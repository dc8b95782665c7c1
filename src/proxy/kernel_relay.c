#include "spliced/proxy/kernel_relay.h"

#include <string.h>

#include "spliced/base/log.h"

// Each connection that the map can hold costs the kernel about 300 bytes, even while unused.
#define DEFAULT_MAX_CONNECTIONS 32768U
#define MAX_CONNECTIONS (1U << 20)

void kernel_relay_load(struct kernel_relay *next, const struct kernel_relay *live,
                       const struct conf *conf)
{
    bool is_needed = false;
    for (size_t i = 0; i < conf->listener_count; i++)
        is_needed |= conf->listeners[i].relay.mode == RELAY_KERNEL;
    if (!is_needed || live->map)
        return;
    unsigned connections = conf->max_connections ? conf->max_connections : DEFAULT_MAX_CONNECTIONS;
    connections = MIN(MIN(connections, MAX_CONNECTIONS), (unsigned)getdtablesize() / 2);
    sockmap_open(connections, &next->map, &next->failure);
}

void kernel_relay_test(struct kernel_relay *next)
{
    if (next->map && sockmap_test(next->map, &next->failure) < 0)
        kernel_relay_free(next);
}

void kernel_relay_commit(struct kernel_relay *live, struct kernel_relay *next)
{
    if (!next->map && !next->failure.message[0])
        return;
    if (!next->map && strcmp(next->failure.message, live->failure.message) != 0)
        log_warn("relay kernel is not available, so its listeners use auto: %s",
                 next->failure.message);
    *live = *next;
    next->map = NULL;
}

void kernel_relay_free(struct kernel_relay *relay)
{
    sockmap_close(relay->map);
    relay->map = NULL;
}
