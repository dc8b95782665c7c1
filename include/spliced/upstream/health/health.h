// Changes of a server's state, from checks, failed connects and the operator, and what follows from
// them. Each is logged once with its reason. All but health_note_* belong to the main thread.
#pragma once

#include "spliced/upstream/upstream_set.h"

void health_init_set(struct upstream_set *set);
void health_init_server(struct server *server);

// These take effect before the loop next sleeps, or at health_review_now. `order` is up, draining
// or disabled.
void health_set(struct server *server, enum server_state health, const char *reason);
void health_set_admin_state(struct server *server, enum server_state admin_state);
void health_review_now(struct upstream_set *set);

// As health_set. Without `may_close`, even `on-down close` leaves the server's connections open.
void health_take_down(struct server *server, const char *reason, bool may_close);

// For a server that returns to service: what was known of its health may be out of date.
void health_check_afresh(struct server *server);

// For an unchecked server whose check cannot be run: clients stop waiting for it.
void health_stop_expecting(struct server *server);

// Changes only the reason that `splicectl status` shows.
void health_explain(struct server *server, const char *reason);

// Makes the servers' states take effect now. The caller has called upstream_begin_change.
// Without `may_evict`, as for a reload, no connection is closed.
void health_end_change(struct upstream *upstream, bool may_evict);

// From a worker that has a claim on the server.
void health_note_connect(const struct server_request *request, bool has_succeeded);

// From a worker that holds the server. Under TLS 1.3, this comes after the connect has succeeded.
void health_note_refused_certificate(struct server *server);
