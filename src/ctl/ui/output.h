// What splicectl prints. Text from elsewhere goes through `output_add_safe`, so the only control
// sequences in the output are our own.
#pragma once

#include "spliced/base/json.h"

struct style {
    bool is_readable; // for a person: rounded, with units; else exact, with no space in a cell
    bool has_color;
    size_t width; // 0 for no limit
};

enum color {
    COLOR_NONE,
    COLOR_BOLD,
    COLOR_GOOD,
    COLOR_WARNING,
    COLOR_BAD,
};

// Call once, before the rest.
void output_init(void);

// The style that suits standard output as it is now.
struct style output_style(void);

// Adds the bytes, with \xHH for control characters and anything else that is unsafe to display.
void output_add_safe(struct text *out, const char *bytes, size_t length);

// Adds a string of our own, or one that was made safe.
void output_add_colored(struct text *out, const struct style *style, enum color color,
                        const char *string);

// These take safe text, which may have colors. output_width returns the columns that it fills.
// output_add_clipped adds as much of one line as fits in `width`.
size_t output_width(const char *string);
void output_add_clipped(struct text *out, const char *line, size_t length, size_t width);

// These write to standard output, and return an exit status.
int output_print(const struct text *text);
int output_line(const char *format, ...) PRINTF_LIKE(1);
int output_json(json_t *value);

// Writes each line to standard error, escaped and after "splicectl: ". Returns EXIT_FAILURE.
int output_error(const char *message);
int output_out_of_memory(void);
