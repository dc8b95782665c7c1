// SQL text for showing.
#pragma once

#include "spliced/base/text.h"

enum sql_dialect {
    SQL_POSTGRES,
    SQL_MYSQL,
};

// Appends the statement to `text` with its passwords hidden, and to `shape` without literals or
// comments. `sql` may be cut anywhere. Both results are cut as request_text_add cuts. Returns
// whether the statement may carry a password, in which case its parameters and its error's message
// must not be shown either.
bool sql_describe(enum sql_dialect dialect, struct bytes sql, struct text *text,
                  struct text *shape);

// Whether this text names a password or a key, or holds a URL with a password.
bool sql_mentions_secret(struct bytes text);
