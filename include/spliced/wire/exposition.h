// Writes Prometheus's text format: a family's header, then its samples.
#pragma once

#include "spliced/base/text.h"

struct exposition {
    struct text *out;
    const char *family;
};

// Alternating label names and values. A NULL array means no labels.
#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

void expose_family(struct exposition *exposition, const char *name, const char *type,
                   const char *help);

// `suffix`, such as `_bucket`, is appended to the family's name.
void expose_sample(struct exposition *exposition, const char *suffix, const char *const *labels,
                   const char *format, ...) PRINTF_LIKE(4);

void expose_count(struct exposition *exposition, const char *const *labels, uint64_t count);

// A whole family that has one sample and no labels.
void expose_one(struct exposition *exposition, const char *name, const char *type, const char *help,
                uint64_t count);
