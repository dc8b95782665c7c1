// The values that logs must not show. They are kept until exit, because a connection or a failed
// reload can bring one up after the conf that named it has gone.
#pragma once

#include "spliced/base/text.h"

// From one thread at a time. Returns 0 or -ENOMEM.
int secrets_add(const char *value);

// From any thread. Returns `string` if it holds no secret, and otherwise a copy in `scratch` with
// [hidden] for each. A secret of under four bytes counts only where it is a whole word.
const char *secrets_mask(const char *string, struct text *scratch);

void secrets_visit(void (*visit)(const char *value, void *argument), void *argument);
