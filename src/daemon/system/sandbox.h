// The `sandbox` directive.
#pragma once

#include "spliced/base/failure.h"
#include "spliced/conf/conf.h"

// Sets no_new_privs and loads the seccomp filter, unless the conf says `sandbox off`. Threads,
// children and a new program inherit both. Each call adds a filter. Call it before any thread
// starts. If the kernel refuses the filter, this logs a warning and succeeds.
int sandbox_enter(const struct conf *conf, struct failure *failure);
