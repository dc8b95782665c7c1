// Where the control socket is when the conf does not say. The daemon and splicectl both ask here.
#pragma once

#include "spliced/base/address.h"

#define MAX_CONTROL_DEFAULTS 2
#define CONTROL_REQUEST_LIMIT (64 * KIB)

// $SPLICED_CONTROL alone if it is set; else the system's place, then the one under
// $XDG_RUNTIME_DIR. Returns how many.
size_t control_default_addresses(struct address addresses[MAX_CONTROL_DEFAULTS]);

int control_address(const char *path, struct address *address, struct failure *failure);
