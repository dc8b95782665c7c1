// The `user` directive.
#pragma once

#include "daemon/request/server.h"
#include "spliced/proxy/plan.h"

// Gives a file that we made to that user. Takes NULL for no user.
void privileges_give_file(const char *user, const char *path);

// Gives the listening sockets to the conf's user, so that it can bind beside them in a reload.
void privileges_give_sockets(const struct plan *plan, const struct request_sockets *metrics);

// Becomes the conf's user, keeping only the capabilities that the plan needs. Capabilities belong
// to threads, so this must come before any thread is started.
int privileges_drop(const struct plan *plan, struct failure *failure);

// Makes the capabilities that `user` has kept outlive an exec, or no longer. Returns 0 or a
// negative errno.
int privileges_keep_on_exec(const struct conf *conf, bool passes);
