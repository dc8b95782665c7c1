// Tells the log and the caller what a reload changed.
#pragma once

#include "spliced/base/json.h"
#include "spliced/conf/diff.h"
#include "spliced/upstream/upstream_set.h"

// Before the commit: adds a line to `report` for each upstream that has a server to use now, and
// will have none under `conf`.
void reload_warn_of_outages(struct text *report, const struct upstream_set *live,
                            const struct conf *conf);

void reload_log_changes(const struct conf_diff *diff);

// Adds "changes" and "changes_omitted" to `reply`, as json_with would.
json_t *reload_reply_with_changes(json_t *reply, const struct conf_diff *diff);
