// Lays out a sample of `top` for printing, with one table after another.
#pragma once

#include "ctl/ui/output.h"

void top_view_add(struct text *out, const struct style *style, json_t *sample);
