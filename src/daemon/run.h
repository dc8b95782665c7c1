// The daemon's life, from start to exit.
#pragma once

#include "daemon/upgrade/after_exec.h"

// Serves until told to stop, and returns the exit status. A first start passes `loaded_conf`, whose
// reference this takes over. A start after an exec passes `after_exec`. The other one is NULL.
int daemon_run(const struct options *options, struct loaded_conf *loaded_conf,
               struct after_exec *after_exec);
