// A reload or an upgrade may change a health check so that every server fails it. This module
// delays the reply until the changed checks have run. It then warns the log and the callers about
// each check that no server has passed.
#pragma once

#include "spliced/base/json.h"
#include "spliced/base/list.h"

struct daemon;

// Takes the requests out of `callers`, and takes over `reply`. Each request gets `reply`, with the
// new lines added to its "warnings".
void check_warnings_reply(struct daemon *daemon, struct list *callers, json_t *reply);

// Sends every delayed reply now, with the results that are known so far.
void check_warnings_flush(struct daemon *daemon);
