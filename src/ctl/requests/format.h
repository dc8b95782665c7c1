// How `requests` and `digest` write a peer's text, and durations.
#pragma once

#include "ctl/ui/output.h"
#include "spliced/base/units.h"

static inline struct bytes bytes_of_text(const struct text *text)
{
    return (struct bytes){text_string(text), text->length};
}

// Adds it safely, on one line: a line break or a tab, and the blanks after it, become one space.
void format_add_line(struct text *out, struct bytes bytes);

// A JSON string in which line breaks and tabs are kept, and other unsafe bytes read \xHH.
json_t *format_json(struct bytes bytes);

// At most 7 characters, as in 87us, 1.25ms or 12.5s.
struct unit_text format_duration(nanoseconds duration);
