// Takes over the terminal for a full-screen view. The terminal is restored by `screen_close`, by
// any fatal signal that can be caught, and while ^Z has stopped the process.
#pragma once

#include "spliced/base/text.h"

struct screen_size {
    size_t columns, rows;
};

// Whether standard output is a terminal that can move its cursor.
bool screen_is_possible(void);

// Returns a descriptor that is readable when `screen_handle_events` has work, or a negative errno.
int screen_open(void);
void screen_close(void);

// Returns false if the user wants to quit. Otherwise, draw again.
bool screen_handle_events(void);

struct screen_size screen_size(void);

// Shows what fits of these lines of safe text.
void screen_draw(const char *lines);
