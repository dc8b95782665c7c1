// Judges what a server has answered to a health check so far.
#pragma once

#include "spliced/base/text.h"

#define CHECK_REPLY_LIMIT (64 * KIB)

// The status of the final HTTP response; 0 if more is needed; -EPROTO if this is not HTTP.
int check_reply_http_status(struct bytes reply);

enum reply_match {
    MATCH_NONE,
    MATCH_EXPECTED,
    MATCH_FAIL,
};

// Which of the two is complete first, from `*offset` on. `fail` may be empty. A match of `expected`
// moves the offset past it.
enum reply_match check_reply_match(struct bytes reply, size_t *offset, struct bytes expected,
                                   struct bytes fail);

// Adds the start of what follows `offset`, escaped and cut short. If `focus` would be cut off, it
// begins at that line instead. Whatever looks like an echo of `sent` is hidden, for it may be a
// secret.
void check_reply_quote(struct bytes reply, size_t offset, struct bytes focus, struct bytes sent,
                       struct text *out);
