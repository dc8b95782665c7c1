// The `sandbox` directive.
#pragma once

#include "spliced/base/failure.h"
#include "spliced/conf/conf.h"

// Sets no_new_privs and loads the seccomp filter, unless the conf says `sandbox off`. Threads,
// children and exec all keep both, and each call adds a filter. It must come before any thread is
// started. If the kernel refuses, that is a warning and no failure.
int sandbox_enter(const struct conf *conf, struct failure *failure);
