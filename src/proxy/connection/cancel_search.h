// Finds the servers that a PostgreSQL cancel request may be meant for. The request comes on a new
// connection, and names its session by a key that we never see. So it goes to each server to which
// the same client address is connected through the same listener. A server ignores a wrong key.
#pragma once

#include "spliced/proxy/connection/connection.h"

struct cancel_search;

// `on_done` runs later, on the connection's worker. Returns NULL when out of memory.
struct cancel_search *cancel_search_start(struct connection *connection,
                                          void (*on_done)(struct connection *));

// Once the search is done, returns each server in turn and then NULL. The search holds them.
struct server *cancel_search_next(struct cancel_search *search);

// May be called before the search is done. Takes NULL.
void cancel_search_free(struct cancel_search *search);
