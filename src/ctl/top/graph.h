// A bar graph of recent rates, with the newest on the right.
#pragma once

#include "spliced/base/text.h"

#define GRAPH_LENGTH 512

// A zeroed one is empty.
struct graph {
    double rates[GRAPH_LENGTH]; // a ring
    size_t count;               // ever added
};

struct graph_box {
    size_t width, height;
    bool has_unicode;
};

void graph_add(struct graph *graph, double rate);

// The highest of the latest `count` rates.
double graph_peak(const struct graph *graph, size_t count);

// Adds one line of the graph, without a newline. Line 0 is the top, which the peak reaches.
void graph_draw_line(struct text *out, const struct graph *graph, struct graph_box box,
                     size_t line);
