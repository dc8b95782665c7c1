// Lays out a sample of `top`.
#pragma once

#include "ctl/ui/output.h"

// Fits it into `height` lines, the busiest rows first. SIZE_MAX shows all, in the conf's order.
void top_view_add(struct text *out, const struct style *style, json_t *sample, size_t height);
