// Parses a server's reply to a health check. The reply may still be incomplete.
#pragma once

#include "spliced/base/text.h"

#define CHECK_REPLY_LIMIT (64 * KIB)

// Returns the status of the final HTTP response, 0 if more bytes are needed, or -EPROTO if the
// reply is not HTTP.
int check_reply_http_status(struct bytes reply);

enum reply_match {
    MATCH_NONE,
    MATCH_EXPECTED,
    MATCH_FAIL,
};

// Searches from `*offset` for `expected` and `fail`, and returns the one that ends first. `fail`
// may be empty. A match of `expected` moves the offset past it.
enum reply_match check_reply_match(struct bytes reply, size_t *offset, struct bytes expected,
                                   struct bytes fail);

// Appends an escaped, shortened excerpt of the reply from `offset` on, for a log. If `focus` would
// be cut off, the excerpt starts at the line that contains it. Anything that looks like an echo of
// `sent` is hidden, because it may be a secret.
void check_reply_quote(struct bytes reply, size_t offset, struct bytes focus, struct bytes sent,
                       struct text *out);
