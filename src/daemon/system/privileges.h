// The `user` directive.
#pragma once

#include "daemon/request/server.h"
#include "spliced/proxy/plan.h"

// Makes `user` the owner of a file that we created. Does nothing if `user` is NULL.
void privileges_chown_file(const char *user, const char *path);

// Makes the conf's user the owner of the listening sockets, so that a reload can bind addresses
// that overlap them.
void privileges_chown_sockets(const struct plan *plan, const struct request_sockets *metrics,
                              const struct request_sockets *page);

// Becomes the conf's user, keeping only the capabilities that the plan needs. Capabilities belong
// to threads, so this must come before any thread is started.
int privileges_drop(const struct plan *plan, struct failure *failure);

// Sets whether the capabilities that privileges_drop kept survive an exec. Returns 0 or a negative
// errno.
int privileges_keep_on_exec(const struct conf *conf, bool keeps);
