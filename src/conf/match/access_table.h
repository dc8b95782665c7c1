// The lookup table behind access_allows.
#pragma once

#include "conf/loader.h"

// Reads the files that `allow` and `deny` lines name, and builds `listener->access`.
void access_compile(struct loader *loader, struct listen_conf *listener);
