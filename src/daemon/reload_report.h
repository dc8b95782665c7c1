// Tells the log and the caller what a reload changed.
#pragma once

#include "spliced/base/json.h"
#include "spliced/conf/diff.h"

void reload_log_changes(const struct conf_diff *diff);

// Adds "changes" and "changes_omitted" to `reply`, as json_with would.
json_t *reload_reply_with_changes(json_t *reply, const struct conf_diff *diff);
