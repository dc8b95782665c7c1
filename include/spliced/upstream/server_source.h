// A server source turns the `server` lines of one upstream in one conf into a server set. It does
// so again whenever DNS answers change. Main thread only.
#pragma once

#include "spliced/upstream/upstream_set.h"

// Tells whether a listener at `address` would send a connection straight back to `upstream`.
struct loop_guard {
    bool (*loops_back)(const struct loop_guard *guard, const struct upstream_conf *upstream,
                       const struct address *address, struct port_shift shift);
};

struct server_source;

// Changes nothing that is in use. The arguments must outlive the source. Returns NULL when out of
// memory.
struct server_source *server_source_prepare(struct upstream_set *set,
                                            const struct upstream_conf *conf,
                                            const struct upstream_tls *tls,
                                            const struct loop_guard *guard);

// Call in the same loop iteration as server_source_prepare.
void server_source_commit(struct server_source *source);

void server_source_free(struct server_source *source); // takes NULL

struct upstream *server_source_upstream(const struct server_source *source);

// Rebuilds the server set of a committed source from the current DNS answers. Returns 0 or -ENOMEM.
int server_source_renew(struct server_source *source);
bool server_source_lags_dns(const struct server_source *source);
