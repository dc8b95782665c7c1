// Changes a server's state, and applies the consequences to its upstream. Changes come from health
// checks, failed connects and the operator. Each is logged once, with its reason. Only the
// health_note_* functions may be called outside the main thread.
#pragma once

#include "spliced/upstream/upstream_set.h"

void health_init_set(struct upstream_set *set);
void health_init_upstream(struct upstream *upstream);
void health_init_server(struct server *server);

// These take effect before the loop next sleeps, or at health_apply_now. `admin_state` is up,
// draining or disabled.
void health_set(struct server *server, enum server_state health, const char *reason);
void health_set_admin_state(struct server *server, enum server_state admin_state,
                            const char *reason);
void health_apply_now(struct upstream_set *set);

// Like health_set. Unless `may_close` is set, even `on-down close` leaves the connections open.
void health_take_down(struct server *server, const char *reason, bool may_close);

// For a server that stays down, but whose `has_other_role` has changed. To an operator, the death
// or the return of a replica is a change of state.
void health_announce_cause(struct server *server);

// For a server that returns to service: discards its health, which may be out of date.
void health_reset(struct server *server);

// For an unchecked server whose check cannot be run: clients stop waiting for it.
void health_stop_expecting(struct server *server);

// Changes only the reason that `splicectl status` shows.
void health_set_reason(struct server *server, const char *reason);

// Applies the servers' states now, and ends the change that upstream_begin_change began. A reload
// passes false for `may_evict`, so that no connection is closed.
void health_end_change(struct upstream *upstream, bool may_evict);

// Called by the worker whose request got the server. For UDP, a success is a first answer, and a
// failure is an ICMP error.
void health_note_success(struct server *server);
void health_note_failure(struct server *server, int error);

// Called by a worker that holds the server. In TLS 1.3 the refusal arrives after the connect has
// succeeded.
void health_note_refused_certificate(struct server *server);
