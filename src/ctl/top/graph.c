#include "ctl/top/graph.h"

#include <math.h>

#define STEPS 8

static const char *const blocks[STEPS + 1] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
static const char *const ascii[STEPS + 1] = {" ", "_", ".", ".", ":", ":", "|", "|", "#"};

void graph_add(struct graph *graph, double rate)
{
    graph->rates[graph->count++ % GRAPH_LENGTH] = MIN(MAX(rate, 0), 0x1p62);
}

// Age 0 is the newest.
static double rate_at(const struct graph *graph, size_t age)
{
    bool is_kept = age < graph->count && age < GRAPH_LENGTH;
    return is_kept ? graph->rates[(graph->count - 1 - age) % GRAPH_LENGTH] : 0;
}

double graph_peak(const struct graph *graph, size_t count)
{
    double peak = 0;
    for (size_t age = 0; age < count; age++)
        peak = MAX(peak, rate_at(graph, age));
    return peak;
}

void graph_draw_line(struct text *out, const struct graph *graph, struct graph_box box, size_t line)
{
    double peak = MAX(graph_peak(graph, box.width), 1);
    size_t below = (box.height - 1 - line) * STEPS;
    for (size_t age = box.width; age-- > 0;) {
        // Rounded up, so that any traffic shows.
        size_t steps = (size_t)ceil(rate_at(graph, age) / peak * (double)(box.height * STEPS));
        text_add(out,
                 (box.has_unicode ? blocks : ascii)[steps > below ? MIN(steps - below, STEPS) : 0]);
    }
}
