// An upstream as one conf describes it. It turns `server` lines into servers, and does so again
// when DNS answers change. Belongs to the main thread.
#pragma once

#include "spliced/upstream/upstream_set.h"

// Knows whether a listener at `address` would send a connection straight back to `upstream`.
struct loop_guard {
    bool (*loops_back)(const struct loop_guard *guard, const struct upstream_conf *upstream,
                       const struct address *address);
};

struct server_source;

// Touches nothing live. The arguments must outlive the roster. NULL when out of memory.
struct server_source *server_source_prepare(struct upstream_set *set,
                                            const struct upstream_conf *conf,
                                            const struct upstream_tls *tls,
                                            const struct loop_guard *guard);

// Must follow server_source_prepare within one turn of the loop.
void server_source_commit(struct server_source *source);

void server_source_free(struct server_source *source); // takes NULL

struct upstream *server_source_upstream(const struct server_source *source);

// Of a committed roster: lists the servers anew. Returns 0 or -ENOMEM.
int server_source_renew(struct server_source *source);
bool server_source_lags_dns(const struct server_source *source);
