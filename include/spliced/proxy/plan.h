// A conf made ready to run. Each step before the commit may fail and touches nothing live; the
// commit cannot fail. Start-up is a reload from nothing.
//
// The steps come in this order. Those marked "may block" can run on another thread, as long as the
// main thread neither sweeps nor changes the proxy's registries meanwhile.
#pragma once

#include "spliced/proxy/listen/listen_socket.h"
#include "spliced/proxy/loaded_conf.h"
#include "spliced/proxy/proxy.h"
#include "spliced/upstream/server_source.h"

struct plan {
    struct proxy *proxy;
    struct loaded_conf *loaded_conf;
    const struct conf *conf; // the keyring's
    struct bindings bindings;
    struct loop_guard loop_guard;
    struct kernel_relay kernel;
    struct planned_sink *sinks;
    size_t sink_count;
    struct server_source **server_sources;        // as the conf's upstreams
    struct listener_settings **listener_settings; // as the conf's listeners
    bool defers_accepting;                        // only a program's first plan may
};

// Holds the keyring, and resolves the names in `bind` lines. May block.
int plan_new(struct proxy *proxy, struct loaded_conf *loaded_conf, struct plan **plan,
             struct failure *failure);

int plan_bind(struct plan *plan, struct failure *failure);

// May block.
int plan_open_sinks(struct plan *plan, struct failure *failure);

int plan_build(struct plan *plan, struct failure *failure);

// In the same turn of the loop as plan_build. The proxy takes the plan, and retires the one before.
void plan_commit(struct plan *plan);

// The commit does this, unless the plan defers it.
void plan_start_accepting(struct plan *plan);

// After an upgrade, for the live plan. Its conf may have moved a port between one address and the
// wildcard. This accepts the clients that wait on the old sockets, which are about to close.
void plan_accept_from_moved_sockets(struct plan *plan);

// Stops accepting on the plan's listen sockets and closes them, unless another plan wants them.
void plan_close_listen_sockets(struct plan *plan);

void plan_free(struct plan *plan); // takes NULL
