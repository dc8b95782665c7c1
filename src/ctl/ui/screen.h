// The whole terminal, for a live view. There is one. It is given back by `screen_close`, by any
// signal that ends the process and can be caught, and for as long as ^Z has us stopped.
#pragma once

#include "spliced/base/text.h"

struct screen_size {
    size_t columns, rows;
};

// Whether standard output is a terminal that can place its cursor.
bool screen_is_possible(void);

// Returns a descriptor that is readable when `screen_handle_events` has work, or a negative errno.
int screen_open(void);
void screen_close(void);

// Returns false if the user wants to quit. Otherwise, draw again.
bool screen_handle_events(void);

struct screen_size screen_size(void);

// Shows what fits of these lines of safe text.
void screen_draw(const char *lines);
