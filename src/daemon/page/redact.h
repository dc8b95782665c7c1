// The status page has more readers than the control socket, so it shows less.
#pragma once

#include "spliced/base/json.h"

// Both take over the value, and return it, or NULL when out of memory. Both accept NULL.
//
// Removes the private parts of the reply to `status`.
json_t *redact_status(json_t *status);
// In every string but states and times, hides secrets and the folders of paths.
json_t *redact_strings(json_t *value);
