// A plan is a conf made ready to run. Each step before the commit may fail, and changes nothing
// that is live. The commit cannot fail. Start-up is a reload with no earlier plan.
//
// Call the steps in the order below. Those marked "May block" can run on another thread, as long as
// the main thread neither sweeps nor changes the proxy's registries meanwhile.
#pragma once

#include "spliced/proxy/listen/listen_socket.h"
#include "spliced/proxy/loaded_conf.h"
#include "spliced/proxy/proxy.h"
#include "spliced/upstream/server_source.h"

struct plan {
    struct proxy *proxy;
    struct loaded_conf *loaded_conf;
    const struct conf *conf; // the loaded conf's
    struct bindings bindings;
    struct loop_guard loop_guard;
    struct kernel_relay kernel;
    struct planned_sink *sinks;
    size_t sink_count;
    struct server_source **server_sources;        // one for each upstream of the conf
    struct listener_settings **listener_settings; // one for each listener of the conf
    bool serves_streams, serves_udp;
    bool defers_accepting; // allowed only in a program's first plan
};

// Holds the loaded conf, and resolves the names in `bind` lines. The caller frees `*plan`, even
// after a failure. May block.
int plan_new(struct proxy *proxy, struct loaded_conf *loaded_conf, struct plan **plan,
             struct failure *failure);

// Opens the listen sockets that are new.
int plan_bind(struct plan *plan, struct failure *failure);

// Opens the mirror sinks that are new. May block.
int plan_open_sinks(struct plan *plan, struct failure *failure);

// Builds the server sources and the listener settings.
int plan_build(struct plan *plan, struct failure *failure);

// Call this in the same loop iteration as plan_build. The proxy takes over the plan, and frees its
// previous plan.
void plan_commit(struct plan *plan);

// The commit does this, unless the plan defers it.
void plan_start_accepting(struct plan *plan);

// After an upgrade, for the live plan. Its conf may have moved a port between one address and the
// wildcard. This accepts the clients that wait on the old sockets, which are about to close.
void plan_accept_from_moved_sockets(struct plan *plan);

// Stops accepting on the plan's listen sockets and closes them, unless another plan wants them.
void plan_close_listen_sockets(struct plan *plan);

// For a dry run: the checks of plan_open_sinks and plan_build that change nothing.
int plan_check(struct plan *plan, struct failure *failure);

void plan_free(struct plan *plan); // takes NULL
