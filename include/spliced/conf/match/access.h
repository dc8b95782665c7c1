// Matches a client against a listener's `allow` and `deny` lines.
#pragma once

#include "spliced/conf/conf.h"

// The first matching line decides. If none matches, the client is allowed unless there is an
// `allow` line.
bool access_allows(const struct listen_conf *listener, const struct endpoint *client);
