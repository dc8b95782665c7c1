// Starts a finisher. parent.h says what one is.
#pragma once

#include "spliced/base/failure.h"
#include "spliced/proxy/proxy.h"

// Forks a finisher for the connections that have `stays_in_finisher` set. No other thread should be
// running. Returns once the child has closed all other descriptors. The child starts to relay when
// it reads `go` from `channel_fd`.
int finisher_fork(struct proxy *proxy, bool keeps_sockmap, pid_t *pid, int *channel_fd,
                  struct failure *failure);
