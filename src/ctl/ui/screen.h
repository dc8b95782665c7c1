// Takes over the terminal for a full-screen view. The terminal is restored by `screen_close`, by
// any fatal signal that can be caught, and while ^Z has stopped the process.
#pragma once

#include "spliced/base/text.h"

struct screen_size {
    size_t columns, rows;
};

// Any other key is its byte.
enum key {
    KEY_TAB = '\t',
    KEY_ENTER = '\n',
    KEY_ESCAPE = 27,
    KEY_BACKSPACE = 127,
    KEY_UP = 256,
    KEY_DOWN,
    KEY_LEFT,
    KEY_RIGHT,
    KEY_HOME,
    KEY_END,
    KEY_PAGE_UP,
    KEY_PAGE_DOWN,
    KEY_BACK_TAB,
};

// Whether standard output is a terminal that can move its cursor.
bool screen_is_possible(void);

// Returns a descriptor that is readable when `screen_handle_events` has work, or a negative errno.
int screen_open(void);
void screen_close(void);

// Returns false if the user wants to quit. Otherwise, draw again.
bool screen_handle_events(void);
// The same, for a view with keys of its own. `on_key` returns false to quit.
bool screen_handle_keys(bool (*on_key)(int key, void *argument), void *argument);

// Whether the user's locale is UTF-8.
bool screen_has_unicode(void);

struct screen_size screen_size(void);

// Shows what fits of these lines of safe text.
void screen_draw(const char *lines);
