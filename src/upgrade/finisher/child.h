// A finisher's own side: see finisher.h. For the upgrade's own use.
#pragma once

#include "spliced/base/failure.h"
#include "spliced/proxy/proxy.h"

// Forks a finisher for the connections that are marked to stay. No other thread should run. Returns
// once the child has let go of all else. It serves when told to on `channel_fd`.
int finisher_fork(struct proxy *proxy, bool keeps_sockmap, pid_t *pid, int *channel_fd,
                  struct failure *failure);
