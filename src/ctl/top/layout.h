// Draws the full-screen `top`: a heading, the graphs, the tabs, a table or a page, and the keys.
#pragma once

#include "ctl/top/browser.h"

// `error` says why there is no sample, if there is none. This also scrolls the browser, to keep its
// selection on the screen.
void layout_draw(struct browser *browser, nanoseconds interval, const char *error);
