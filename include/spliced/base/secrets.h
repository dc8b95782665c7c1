// The values that logs must not show. They are kept until exit, because a connection or a failed
// reload can log one after its conf is gone.
#pragma once

#include "spliced/base/text.h"

// Call from one thread at a time. Returns 0 or -ENOMEM.
int secrets_add(const char *value);

// Call from any thread. Returns `string` if it holds no secret. Otherwise returns a copy in
// `scratch`, with [hidden] for each secret. A secret of under four bytes is hidden only where it is
// a whole word.
const char *secrets_mask(const char *string, struct text *scratch);

void secrets_visit(void (*visit)(const char *value, void *argument), void *argument);
