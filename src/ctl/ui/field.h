// Reading and showing the fields of the daemon's replies. A path is keys joined by dots. Any field
// may be missing or of another type, since the daemon may be another version.
#pragma once

#include "ctl/ui/output.h"

enum field_kind {
    FIELD_TEXT,  // a list is joined by commas
    FIELD_STATE, // text, colored by what it means
    FIELD_PEER,  // an address, after `udp:` if that is the object's "transport"
    FIELD_COUNT,
    FIELD_SIZE,
    FIELD_SECONDS,
    FIELD_LATENCY, // seconds, where microseconds matter
    FIELD_COUNT_RATE,
    FIELD_SIZE_RATE,
};

#define AUTO_JSON __attribute__((cleanup(json_decrefp)))

// For a missing field, these return NULL, 0 or "".
json_t *field_get(json_t *object, const char *path);
double field_number(json_t *object, const char *path);
const char *field_string(json_t *object, const char *path);
double field_sum(json_t *object, const char *path); // of an object of numbers

// Adds the field as safe text, or "-" if it has no value.
void field_add(struct text *out, const struct style *style, enum field_kind kind, json_t *object,
               const char *path);

// Sorts an array in place. `compare` gets two `json_t *const *`. Returns 0 or -ENOMEM.
int field_sort(json_t *array, int (*compare)(const void *, const void *));
