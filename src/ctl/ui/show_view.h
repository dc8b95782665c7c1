// The text of `splicectl show`.
#pragma once

#include "ctl/ui/field.h"

// The verdict goes where it is seen without scrolling, however long the conversation is.
enum verdict_place {
    VERDICT_LAST,
    VERDICT_BEFORE_BYTES,
};

// Adds whole lines of safe text for a reply to `show`. They are wrapped at the style's width.
void show_view_add(struct text *out, const struct style *style, json_t *connection,
                   enum verdict_place place);
