// The services under which saved connections go on. For the upgrade's own use.
#pragma once

#include "spliced/proxy/proxy.h"
#include "spliced/upgrade/saved_connection.h"

struct service_stock {
    struct proxy *proxy;
    struct map live;   // the conf's, by name
    struct map shared; // made here, by all that is in them
    struct text key;
};

// Until a conf is committed, it has services only for connections that are relaying.
void service_stock_init(struct service_stock *stock, struct proxy *proxy);
void service_stock_free(struct service_stock *stock);

// The service, which the caller must hold, and the number of its target; or NULL.
struct service *service_stock_find(struct service_stock *stock,
                                   const struct saved_connection *saved, unsigned *target);

// One of its own, for the caller to drop. NULL when out of memory.
struct service *service_for_saved(struct proxy *proxy, const struct saved_connection *saved);
