// The default paths of the control socket. The daemon and splicectl share them.
#pragma once

#include "spliced/base/address.h"

#define MAX_CONTROL_DEFAULTS 2
#define CONTROL_REQUEST_LIMIT (64 * KIB)

// If $SPLICED_CONTROL is set, that is the only address. Otherwise the path under /run comes first,
// then the one under $XDG_RUNTIME_DIR. Returns the number of addresses.
size_t control_default_addresses(struct address addresses[MAX_CONTROL_DEFAULTS]);

int control_address(const char *path, struct address *address, struct failure *failure);
