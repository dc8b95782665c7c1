// A listener's `allow` and `deny` lines, made quick to ask.
#pragma once

#include "spliced/conf/conf.h"

bool access_allows(const struct listen_conf *listener, const struct endpoint *client);

// For the conf layer: reads the lists that the lines name, and builds `listener->access`.
struct loader;
void access_compile(struct loader *loader, struct listen_conf *listener);
