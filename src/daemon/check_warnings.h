// After a reload or an upgrade, waits a moment for the checks that it changed, and warns the log
// and the callers of those that pass on no server.
#pragma once

#include "spliced/base/json.h"
#include "spliced/base/list.h"

struct daemon;

// Takes the requests out of `callers`. Each gets `reply`, which this releases, with the lines
// added to its "warnings".
void check_warnings_reply(struct daemon *daemon, struct list *callers, json_t *reply);

// Replies at once to all who still wait, with what is known so far.
void check_warnings_flush(struct daemon *daemon);
