// Helpers on top of jansson.
#pragma once

#include <jansson.h>

#include "spliced/base/clock.h"
#include "spliced/base/text.h"

// A JSON string of any bytes. If they are not UTF-8, they get \xHH escapes. NULL becomes JSON null.
json_t *json_text(const char *string);

json_t *json_count(uint64_t count);

// Rounded to microseconds.
json_t *json_seconds(nanoseconds duration);

// Adds the value as one line, and releases it. A NULL value, as from a failed allocation, sets
// `failed`.
void text_add_json(struct text *text, json_t *value);

// Both take over `value`, and return the container. On a failure they release the container and
// return NULL. So a chain of calls needs only one check, at its end.
json_t *json_with(json_t *object, const char *key, json_t *value);
json_t *json_appended(json_t *array, json_t *value);
